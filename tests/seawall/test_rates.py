import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall.limits.rates import SLICES, Rate


@pytest.mark.parametrize(
    ("text", "count", "period"),
    [
        ("10/s", 10, 1),
        (" 100 per Minute ", 100, 60),
        ("100/m", 100, 60),
        ("5 / 30s", 5, 30),
        ("5/30", 5, 30),
        ("1000/hour", 1000, 3600),
        ("2 per 500ms", 2, 0.5),
    ],
)
def test_a_rate_is_read_as_people_write_it(text, count, period):
    assert Rate.read(text) == Rate(count, period) == Rate.read(str(Rate(count, period)))


@pytest.mark.parametrize("text", ["10", 10, "0/s", "1.5/s", "10/0s", "10/fortnight", "-1/s", "9999999/s", ""])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match='such as "10/s"'):
        Rate.read(text)


@given(st.integers(1, 8), st.sampled_from([0.1, 1, 7, 60]), st.lists(st.floats(0, 0.6), max_size=60))
def test_no_period_holds_more_than_the_count_and_room_is_refused_for_little_longer(count, period, gaps):
    rate, log, admitted, now = Rate(count, period), [], [], 1_800_000_000.0
    for gap in gaps:
        now += gap * period
        if rate.room(log, now) > 0:
            assert rate.opens_at(log, now) == now
            log = rate.added(log, now)
            admitted.append(now)
        else:
            due = admitted[-count] + period
            assert due <= rate.opens_at(log, now) <= due + period / SLICES + 1e-5
    assert all(later >= earlier + period for earlier, later in zip(admitted, admitted[count:], strict=False))


def test_the_log_stays_short_at_a_high_rate():
    rate, log = Rate(100_000, 60), []
    for step in range(3000):
        log = rate.added(log, step / 20)
    assert len(log) <= SLICES + 2
