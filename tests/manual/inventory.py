"""The reader's own code in the guide to checkouts. Each effect is a row, so a rollback erases it."""

from uuid import uuid4

from django.contrib.auth.models import Group


def reserve(order_id: int) -> int:
    return Group.objects.create(name=f"reserved {order_id} {uuid4()}").pk


def release(reservation_id):
    Group.objects.get(pk=reservation_id).delete()


def ship(order_id):
    Group.objects.create(name=f"shipped {order_id} {uuid4()}")


def reserved(order_id):
    return Group.objects.filter(name__startswith=f"reserved {order_id} ").count()


def shipped(order_id):
    return Group.objects.filter(name__startswith=f"shipped {order_id} ").count()
