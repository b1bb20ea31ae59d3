"""What a `Shell` does in a site of any release. It is imported before Django is set up."""

from functools import cache

from django.core.management import call_command
from django.test import Client
from django.utils import timezone


@cache
def client():
    """A caller who is also an operator."""
    from dashboard import tokens

    token = tokens.create("storefront", actor="test", operator=True)
    return Client(headers={"Host": "localhost", "Authorization": f"Bearer {token}"})


def migrate():
    call_command("migrate", verbosity=0)
    client()


def write(method, path, headers=None):
    """Store a delivery, and return its id. The first release has no `relay.deliver`."""
    return client().generic(method, f"/relay/{path}", path, "text/plain", headers=headers).json()["id"]


def post(url, body="", headers=None):
    return client().post(url, body, "text/plain", headers=headers).status_code


def _deliveries(**filters):
    from relay.models import Delivery

    return Delivery.objects.filter(**filters)


def row(id, *fields):
    return _deliveries().values_list(*fields).get(id=id)


def set_to_now(id, field):
    _deliveries(id=id).update(**{field: timezone.now()})


def current_format():
    return _deliveries().model().format


def set_paused(upstream, paused):
    from relay.deliveries import operations

    operations.set_paused(upstream, paused, "test")


def enqueue(name):
    from jobs import control

    control.enqueue(name, {})


def has_job_in(job_state, **filters):
    """For format 1, in which each delivery had a job."""
    from jobs.models import Job

    return Job.objects.filter(id__in=_deliveries(**filters).values("job_id"), state=job_state).exists()


def all_are_handed_over():
    """For format 2, which took deliveries over from their jobs."""
    return not _deliveries(state__in=["pending", "running"]).exclude(job_id=None).exists()


def cancel_former_job(id):
    from jobs import control

    control.cancel(*row(id, "former_job_id"))


def forget_hosts():
    """The names of senders have this machine's in them."""
    from relay.models import Limiter

    _deliveries().exclude(sender="").update(sender="worker")
    Limiter.objects.update(senders={})
