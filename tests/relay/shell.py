"""A process that stays open in a site, and calls the functions that a test names.

`shell(function, *arguments)` pickles the call, so the function must be at the top level of a module. The
answer comes back as JSON. This module also runs on earlier releases, and is imported where Django is not
set up, so each function imports what it needs of Seawall.
"""

import json
import os
import pickle
import sys
import traceback
from collections import Counter
from functools import partial

import django
from django.db import connection, transaction

from tests.support.waiting import eventually


class Shell:
    """It is killed with the site."""

    def __init__(self, site, env=None):
        (theirs_in, self._calls), (self._answers, theirs_out) = os.pipe(), os.pipe()
        site.start(
            *("shell", "-m", __name__, theirs_out),
            env={"DJANGO_SETTINGS_MODULE": "project.settings"} | (env or {}),
            stdin=theirs_in,
            pass_fds=[theirs_out],
        )
        os.close(theirs_in)
        os.close(theirs_out)

    def __del__(self):
        os.close(self._calls)
        os.close(self._answers)

    def __call__(self, function, /, *arguments, **options):
        with open(self._calls, "w", closefd=False) as calls:
            print(pickle.dumps(partial(function, *arguments, **options)).hex(), file=calls)
        with open(self._answers, closefd=False) as answers:
            succeeded, value = json.loads(answers.readline())
        assert succeeded, value
        return value

    def deliver(self, *arguments, count=1, **options):
        """Store deliveries in one transaction, and return their ids."""
        return self(deliver, count, *arguments, **options)

    def history(self, id):
        return self(history, id)

    def ending(self, id):
        eventually(lambda: self.history(id)[0] not in ("pending", "running"), 60)
        return self.history(id)

    def states(self):
        return self(states)

    def wait_for(self, **states):
        """Until there are exactly so many deliveries in each state."""
        try:
            eventually(lambda: self.states() == states, 60, every=0.1)
        except AssertionError:
            raise AssertionError(f"Expected {states}, and found {self.states()}") from None


def deliver(count, *arguments, **options):
    import relay

    with transaction.atomic():
        return [relay.deliver(*arguments, **options).id for _ in range(count)]


def history(id):
    """A delivery's state, and then the outcome of each attempt."""
    from relay.models import Delivery

    delivery = Delivery.objects.get(id=id)
    return [delivery.state, *delivery.attempts.values_list("outcome", flat=True)]


def states():
    from relay.models import Delivery

    return Counter(column(Delivery, "state"))


def column(model, field, /, **filters):
    return list(model.objects.filter(**filters).values_list(field, flat=True))


def sql(statement, parameters=None):
    """Run a statement, and return its rows, if it gives any."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.description and cursor.fetchall()


def _serve(answers):
    for line in sys.stdin:
        try:
            answer = True, pickle.loads(bytes.fromhex(line))()
        except Exception:
            answer = False, traceback.format_exc()
        print(json.dumps(answer, default=str), file=answers, flush=True)


if __name__ == "__main__":
    django.setup()
    with open(int(sys.argv[1]), "w") as answers:
        _serve(answers)
