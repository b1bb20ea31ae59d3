import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.deliveries.retry_safety import is_repeatable, outcome_of_error, outcome_of_status, state_after
from relay.deliveries.states import State
from relay.deliveries.timing import pause


@pytest.mark.parametrize(
    ("status", "once_only", "repeatable"),
    [
        (200, "delivered", "delivered"),
        (204, "delivered", "delivered"),
        (301, "failed", "failed"),
        (303, "unknown", "pending"),
        (400, "failed", "failed"),
        (408, "pending", "pending"),
        (429, "pending", "pending"),
        (500, "unknown", "pending"),
        (503, "unknown", "pending"),
    ],
)
def test_what_follows_each_status(status, once_only, repeatable):
    outcome = outcome_of_status(status, {408, 429})

    assert state_after(outcome, repeatable=False) == once_only
    assert state_after(outcome, repeatable=True) == repeatable


def test_only_put_delete_and_an_honoured_key_are_repeatable():
    methods = ["POST", "PUT", "PATCH", "DELETE"]

    assert [method for method in methods if is_repeatable(method, False)] == ["PUT", "DELETE"]
    assert all(is_repeatable(method, True) for method in methods)


statuses = st.sampled_from([200, 302, 404, 408, 429, 500, 503]) | st.integers(100, 599)


@given(st.lists(statuses | st.sampled_from(["refused", "timeout"]), min_size=1, max_size=6), st.booleans())
def test_a_once_only_write_is_never_sent_after_it_may_have_arrived(replies, repeatable):
    sent, state = [], State.PENDING
    while state == State.PENDING and len(sent) < len(replies):
        reply = replies[len(sent)]
        sent.append(reply)
        is_error = isinstance(reply, str)
        outcome = outcome_of_error(reply == "timeout") if is_error else outcome_of_status(reply, {408, 429})
        state = state_after(outcome, repeatable=repeatable)

    assert (state == State.DELIVERED) == (sent[-1] in range(200, 300))
    if repeatable:
        assert state != State.UNKNOWN
    else:
        assert set(sent[:-1]) <= {"refused", 408, 429}


@given(st.integers(1, 1000), st.floats(0, 600), st.none() | st.floats(0, 1e9), st.floats(0, 1))
def test_a_pause_is_never_much_shorter_than_the_first_nor_longer_than_an_hour(failures, first, asked, random):
    assert 0.75 * first <= pause(failures, first, 3600, asked, random) <= 3600
