"""What the fault tests and the RabbitMQ check both ask of a deployment."""

import json

FAULTS = "__import__('ledger.faults').faults"  # For the console, which has only the ledger's own jobs.


def load_fault_jobs(live, **settings):
    """Give `ledger.faults`, and these Django settings, to the processes that start from now on."""
    live.site.env["DJANGO_SETTINGS_MODULE"] = "ledger.fault_settings"
    live.site.env["MORE_SETTINGS"] = json.dumps(settings)


def labels(prefix, count=200):
    return [f"{prefix}-{number:03}" for number in range(count)]


def post_all(live, names, gates=None, **options):
    """An atomic job for each name. `gates` says where some stay, in their first attempt, after writing."""
    calls = [(name, (gates or {}).get(name, "")) for name in names]
    return live.ask(f"[row.id for row in {FAULTS}.post.using(**{options!r}).enqueue_many({calls!r})]")


def hold(live, *gates):
    """Occupy one child for each gate, until the gate with a 1 after its name is opened."""
    jobs = live.ask(f"[{FAULTS}.hold.enqueue(gate).id for gate in {gates!r}]")
    for gate in gates:
        live.wait_at(f"{gate}1")
    return jobs


def pid_at(live, gate):
    live.wait_at(gate)
    return int((live.site.folder / f"{gate}.pid").read_text())


def count(live, jobs, state):
    return live.ask(f"Job.objects.filter(id__in={jobs!r}, state={state!r}).count()")


def assert_each_posts_once(live, jobs, prefix):
    live.wait_for("succeeded", *jobs)
    assert live.entries(f"{prefix}-") == labels(prefix, len(jobs))
    assert live.ask(f"Attempt.objects.filter(job__in={jobs!r}, outcome='succeeded').count()") == len(jobs)


def post_up_to_a_gate(live, prefix):
    """Returns once the job in the middle has written its entry, and has yet to commit it."""
    names = labels(prefix)
    jobs = post_all(live, names, gates={names[100]: prefix})
    live.wait_at(prefix)
    assert names[100] not in live.entries(prefix)
    assert count(live, jobs, "succeeded") > 0
    return jobs, jobs[100]


def open_all_gates(live):
    for gate in live.site.folder.glob("*.reached"):
        live.open(gate.stem)
