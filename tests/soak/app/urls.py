from django.db import transaction
from django.db.models import F
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from rest_framework.decorators import api_view
from soaked.models import Account, Effect, Price
from soaked.tasks import apply, index, post, report

from cache_app import data_cache, output_cache
from inbound import concurrency_limit, idempotent
from relay import webhooks

FLOOD = 150


def name_of_caller(request):
    return HttpResponse(request.user.get_username())


def price(request):
    return HttpResponse(data_cache.get_or_set("price", lambda: Price.objects.get().version, tags=["prices"]))


@csrf_exempt
@transaction.atomic
def reprice(request):
    Price.objects.update(version=F("version") + 1)
    data_cache.invalidate("prices")
    return HttpResponse(Price.objects.get().version)


@csrf_exempt
def enqueue(request, label):
    return HttpResponse(post.enqueue(label).id)


@csrf_exempt
@transaction.atomic
def change(request, number):
    account, _ = Account.objects.select_for_update().get_or_create(id=number)
    account.version += 1
    account.save()
    apply.enqueue(number, account.version)
    index.enqueue(number, account.version)
    transaction.set_rollback("undo" in request.GET)
    return HttpResponse()


@csrf_exempt
@transaction.atomic
def flood(request, number):
    """A small tenant's one job comes behind a big tenant's many."""
    report.enqueue_many([f"big{number}"] * FLOOD)
    return HttpResponse(report.enqueue(f"small{number}").id)


@csrf_exempt
@transaction.atomic
def publish(request, label):
    webhooks.publish("order.shipped", label, owner="customer", key=label)
    transaction.set_rollback("undo" in request.GET)
    return HttpResponse()


@csrf_exempt
@concurrency_limit(permits=4, queue=8, cluster=True)
@idempotent
def pay(request, label):
    return HttpResponse(Effect.objects.create(label=label).id)


urlpatterns = [
    path("shared", output_cache(ttl=1)(api_view(["GET"])(name_of_caller))),
    path("public", output_cache(ttl=1, public=True)(api_view(["GET"])(lambda it: name_of_caller(it)))),
    path("own", output_cache(ttl=1, per_user=True)(api_view(["GET"])(lambda it: name_of_caller(it)))),
    path("price", price),
    path("reprice", reprice),
    path("enqueue/<label>", enqueue),
    path("change/<int:number>", change),
    path("flood/<int:number>", flood),
    path("publish/<label>", publish),
    path("pay/<label>", pay),
]
