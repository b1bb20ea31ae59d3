"""Holds what the clients were told against what happened."""

import bisect
import statistics
from collections import Counter, defaultdict

from benchmarks import deliveries as checks
from benchmarks.measuring import Target, figure
from tests.soak.cluster import LIFETIME
from tests.soak.webhooks import BROKEN, HEALTHY

NEWS_WITHIN = 0.1
RECOVERY = 2  # For a process to find Redis again and replay what it missed.
MAX_AHEAD = 50  # Of the 150 jobs of a flood. Without turns, all would start before the job behind them.
# How much more the last third of the run may use than the middle third. The first is for warming up.
SLACK = {"MB": 5, "threads": 4, "descriptors": 8}


def effects(traffic, labels):
    happened = Counter(labels)
    kinds = {"jobs": traffic.jobs, "payments": traffic.payments, "webhooks": traffic.webhooks}
    for what, accepted in kinds.items():
        yield Target(f"{what} accepted", len(accepted), at_least=1)
        yield Target(f"{what} lost", sum(label not in happened for label in accepted), at_most=0)
    yield Target("effects repeated", sum(count > 1 for count in happened.values()), at_most=0)


def keyed_jobs(versions, runs):
    """`versions` has each account's last version. `runs` has a job, an account and a version, in order."""
    ran = defaultdict(list)
    for job, account, version in runs:
        ran[job, account].append(version)
    applied, indexed = ({key: ran[job, key] for key in versions} for job in ("apply", "index"))
    changes = sum(versions.values())
    yield Target("changes with an ordered and a debounced job", changes, at_least=1)
    wrong = sum(applied[key] != list(range(1, last + 1)) for key, last in versions.items())
    yield Target(
        f"of {len(versions)} order keys, with a job lost, repeated or out of order", wrong, at_most=0
    )
    stale = sum(indexed[key][-1:] != [last] for key, last in versions.items())
    yield Target("debounce keys whose last run missed the last change", stale, at_most=0)
    backwards = sum(each != sorted(set(each)) for each in indexed.values())
    yield Target("debounce keys with a run repeated or out of order", backwards, at_most=0)
    yield Target("enqueues merged by a debounce", changes - sum(map(len, indexed.values())), at_least=1)


def fairness(ahead):
    """`ahead` has, for each flood, how many of its jobs started before the other tenant's job behind it."""
    yield Target("floods", len(ahead), at_least=1)
    yield Target(
        "most jobs of a flood that started before another tenant's", max(ahead, default=0), at_most=MAX_AHEAD
    )


def deliveries(traffic, upstream, states, faults):
    """`states` has the state of each stored delivery, by its id."""
    orders, mails = (checks.ids_sent_to(upstream, path) for path in ("/orders", "/mails"))
    yield Target("ordered deliveries accepted", len(traffic.orders), at_least=1)
    yield Target("of those, lost", len(traffic.orders.keys() - set(orders)), at_most=0)
    yield Target(
        "not marked as delivered", sum(states.get(id) != "delivered" for id in traffic.orders), at_most=0
    )
    # The upstream drops a repeat by its key. A frozen worker may send one late, so only first arrivals count.
    yield figure("repeats with the same Idempotency-Key", len(orders) - len(set(orders)))
    yield Target("out of order", checks.out_of_order(traffic.orders, dict.fromkeys(orders)), at_most=0)
    interruptions = sum(fault.target in ("worker", "PostgreSQL") for fault in faults)
    yield from checks.at_most_once(traffic.mails, mails, states, interruptions)


def webhooks(traffic, stored_ids):
    """`effects` checks that each was handled once."""
    stored = Counter(stored_ids)
    yield Target(
        "accepted webhooks not stored once", sum(stored[it] != 1 for it in traffic.webhooks), at_most=0
    )


def messages(traffic, customer):
    healthy, everywhere = [customer.labels(path) for path in HEALTHY], customer.labels(*HEALTHY, BROKEN)
    yield Target("messages published", len(traffic.messages), at_least=1)
    missing = sum(label not in arrived for arrived in healthy for label in traffic.messages)
    yield Target("of those, missing at a healthy endpoint", missing, at_most=0)
    yield figure("repeats at healthy endpoints", sum(it.total() - len(it) for it in healthy))
    yield Target("repeats with another webhook-id", customer.with_changed_ids(), at_most=0)
    yield Target("messages with a bad signature", customer.badly_signed(), at_most=0)
    yield Target("calls to the broken endpoint", customer.labels(BROKEN).total(), at_least=1)
    yield Target("messages rolled back", len(traffic.undone_messages), at_least=1)
    yield Target("of those, sent", sum(it in everywhere for it in traffic.undone_messages), at_most=0)


def pages(traffic):
    yield Target("cached pages served", traffic.pages, at_least=1)
    yield Target("pages that reached the wrong caller", len(traffic.wrong_pages), at_most=0)


def staleness(traffic, faults):
    """How long after a change was confirmed a read could begin and still miss it."""
    confirmed, versions = zip(*traffic.prices_written, strict=True)
    outages = [(it.began, it.ended + RECOVERY) for it in faults if it.target == "Redis"]
    worst = {True: 0, False: 0}
    for began, version in traffic.prices_read:
        if (missed := bisect.bisect_right(versions, version)) < len(versions):
            in_outage = any(start <= began and confirmed[missed] <= end for start, end in outages)
            worst[in_outage] = max(worst[in_outage], began - confirmed[missed])
    yield figure("prices", f"{len(traffic.prices_read):,} reads, {len(versions):,} changes")
    yield Target("seconds stale while Redis answered", worst[False], at_most=NEWS_WITHIN)
    yield Target("seconds stale around its outages", worst[True], at_most=LIFETIME)


def growth(samples):
    third = len(samples) // 3
    for role, unit in samples[0]:
        middle, last = (
            statistics.median(sample[role, unit] for sample in part)
            for part in (samples[third : 2 * third], samples[2 * third :])
        )
        yield Target(f"growth of {role} from {middle:.0f} {unit}", last - middle, at_most=SLACK[unit])
