"""Evaluates one expression for each line of input, so that a test pays once for starting Django."""

import json
import sys

from django.db import connection, transaction
from ledger import tasks
from ledger.models import Entry

from jobs import control
from jobs.models import Attempt, Job, Schedule
from seawall.processes import presence


def in_transaction(work, *, commit):
    with transaction.atomic():
        result = work()
        transaction.set_rollback(not commit)
    return result


NAMES = vars(tasks) | {
    thing.__name__.rpartition(".")[2]: thing
    for thing in (Attempt, Entry, Job, Schedule, in_transaction, control, presence)
}


def serve():
    for line in sys.stdin:
        print(json.dumps(eval(line, NAMES | {"connection": connection}), default=str), flush=True)
