"""Order, debounce and fairness on PostgreSQL, with callers that race and real workers that are killed."""

from collections import defaultdict
from itertools import groupby

import pytest

from tests.jobs.deployment import deployed
from tests.support.databases import migrated_copy
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("keys")

KEYED = "__import__('ledger.keyed').keyed"
RACES = [
    "a_claim_that_began_before_two_jobs_got_their_places",
    "a_caller_locks_a_job_between_its_fetch_and_its_start",
    "the_only_queued_job_is_locked_by_an_enqueue",
    "a_job_with_a_dependent_fails_while_a_caller_locks_its_successor",
    "a_delayed_job_comes_due_while_a_caller_locks_the_first_of_its_line",
    "delayed_jobs_come_due_while_a_caller_locks_their_line",
    "a_job_is_pruned_before_it_could_queue_the_next",
    "a_flood_runs_beside_jobs_that_need_a_check_before_they_start",
]


@pytest.fixture(scope="module")
def live(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with deployed(folder / "site", migrated_copy(request, "postgres", folder)) as deployment:
        yield deployment


@pytest.fixture
def worker(live):
    live.ask("[Job.objects.all().delete(), Entry.objects.all().delete()]")
    return start_worker(live)


def start_worker(live):
    return live.worker("--include=ledger.keyed", concurrency=4)


def written(live, kind):
    """The other words of the entries that begin with `kind`, in the order in which they were written."""
    entries = f"Entry.objects.filter(label__startswith='{kind} ').order_by('id')"
    return [label.split()[1:] for label in live.ask(f"[entry.label for entry in {entries}]")]


def runs(live, kind):
    by_key = defaultdict(list)
    for key, number, what in written(live, kind):
        by_key[key].append((int(number), what))
    return by_key


def without_repeats(marks):
    """A job's number comes up twice if another began or ended between its first start and its end."""
    return [number for number, _ in groupby(number for number, _ in marks)]


def wait_until_all_have_ended(live):
    left = "list(Job.objects.exclude(state__in=['succeeded', 'cancelled']).values_list('state', 'line'))"
    eventually(lambda: not live.ask(left), timeout=40, every=0.1)


def outcomes(live):
    return set(live.ask("list(Attempt.objects.values_list('outcome', flat=True))"))


@pytest.mark.parametrize("race", RACES)
def test_a_staged_race_ends_well(live, race):
    live.stop_worker()
    assert live.ask(f"__import__('ledger.key_races').key_races.stage({race!r})") is True


def test_jobs_of_one_key_run_one_at_a_time_in_the_order_of_their_commits(live, worker):
    killed = live.ask(f"{KEYED}.debit.enqueue('account0', -1, 'ordered').id")
    live.wait_at("ordered")
    live.ask(f"{KEYED}.callers.start('order', 150)")
    eventually(lambda: len(written(live, "order")) > 30, timeout=40, every=0.1)  # The other keys go on.
    worker.kill()
    start_worker(live)
    committed = live.ask(f"{KEYED}.callers.join()")
    committed["account0"].insert(0, -1)
    wait_until_all_have_ended(live)

    ran = runs(live, "order")
    assert {key: without_repeats(marks) for key, marks in ran.items()} == committed
    assert all((number, "end") in ran[key] for key in committed for number in committed[key])
    assert sum(map(len, committed.values())) < 150  # Some were rolled back.
    assert live.outcomes(killed) == ["crashed", "succeeded"]
    assert "failed" in outcomes(live)


def test_the_last_debounced_enqueue_is_followed_by_a_run_that_sees_its_commit(live, worker):
    alone, followed = (live.ask(f"{KEYED}.index.enqueue({key!r}, 0, {key!r}).id") for key in ("a", "b"))
    live.wait_at("a")
    live.wait_at("b")
    live.ask(f"len({KEYED}.index.enqueue_many([('b', 1), ('b', 2)]))")
    live.ask(f"{KEYED}.callers.start('change', 60)")
    eventually(lambda: len(written(live, "index")) > 8, timeout=40, every=0.05)
    worker.kill()
    committed = live.ask(f"{KEYED}.callers.join()")
    start_worker(live)
    live.ask(f"{KEYED}.callers.start('change', 180, first=60)")
    committed |= live.ask(f"{KEYED}.callers.join()")
    wait_until_all_have_ended(live)

    ran = runs(live, "index")
    for key, numbers in committed.items():
        assert ran[key][-1] == (numbers[-1], str(len(numbers)))  # It had the last arguments, and saw all.
        started = without_repeats(ran[key])
        assert started == [number for number in numbers if number in started]
    assert live.ask("Job.objects.count()") < sum(map(len, committed.values()))
    assert live.outcomes(alone) == ["crashed", "succeeded"]
    assert (live.job(followed)["state"], without_repeats(ran["b"])) == ("cancelled", [0, 2])


def test_max_debounce_starts_a_job_whose_row_is_nearly_always_locked(live, worker):
    live.ask(f"{KEYED}.callers.start('change_the_hot_key', 400)")
    eventually(lambda: live.ask("Job.objects.filter(state='succeeded').count()") >= 3, timeout=40, every=0.1)
    assert live.ask(f"{KEYED}.callers.are_busy()")
    live.ask(f"{KEYED}.callers.stop()")
    committed = live.ask(f"{KEYED}.callers.join()")
    wait_until_all_have_ended(live)
    assert runs(live, "index")["hot"][-1] == (committed["hot"][-1], "0")


def test_a_flood_of_one_name_or_tenant_starves_no_other(live, worker):
    calls = [
        "flood.enqueue_many([()] * 1000)",
        "report.enqueue_many(['big'] * 1000)",
        "report.enqueue_many([('small', 'die')] + ['small'] * 19)",
        "report.using(concurrency=4).enqueue_many(['limited'] * 20)",
        "mail.enqueue_many([()] * 20)",
    ]
    live.ask(f"in_transaction(lambda: len([{', '.join(f'{KEYED}.{it}' for it in calls)}]), commit=True)")
    few = "Job.objects.exclude(fair_key__in=['keyed.flood', 'tenant:big']).exclude(state='succeeded')"
    eventually(lambda: not live.ask(f"{few}.exists()"), timeout=40, every=0.1)
    worker.kill()

    starts = [who for who, attempt in written(live, "fair") if attempt == "1"]
    # Turns would put all of them among the first 100 starts, and age would put them after 2,000.
    assert [starts[:200].count(who) for who in ("small", "limited", "mail")] == [20, 20, 20]
    assert min(starts[:100].count(who) for who in ("flood", "big")) >= 10
    assert "crashed" in outcomes(live)
