from hypothesis import given
from hypothesis import strategies as st

from inbound.server.client_timeouts import MIN_RATE, ClientTimeout

waits = st.lists(st.integers(1, 29), min_size=1, max_size=50)


@given(waits)
def test_a_client_that_keeps_the_slowest_rate_is_never_cut_off(waits):
    budget = ClientTimeout(30)
    for waited in waits:
        assert waited < budget.left
        budget.record(waited, waited * MIN_RATE)


@given(st.integers(0, 10**9))
def test_a_quick_start_buys_no_time_for_a_later_trickle(first_part):
    budget = ClientTimeout(30)
    budget.record(0, first_part)
    for _ in range(31):
        budget.record(1, 1)
    assert budget.left < 0
