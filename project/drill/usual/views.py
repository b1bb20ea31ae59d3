import json

import requests
from celery import chain
from django.core.cache import cache
from django.http import HttpRequest, JsonResponse
from django.utils.decorators import method_decorator
from django.views.decorators.cache import cache_page
from django.views.decorators.csrf import csrf_exempt
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from project.drill.common import views
from project.drill.common.models import Effect
from project.drill.usual import tasks
from project.drill.usual.settings import UPSTREAM

retrying = requests.Session()
retrying.mount("http://", HTTPAdapter(pool_maxsize=32, max_retries=Retry(total=3, backoff_factor=0.1)))


def price(request: HttpRequest) -> JsonResponse:
    def load() -> object:
        return requests.get(f"{UPSTREAM}/price", timeout=10).json()

    return JsonResponse(cache.get_or_set("price", load, timeout=300))


@method_decorator(cache_page(60), name="get")
class CachedAccount(views.Account):
    pass


def stock(request: HttpRequest, calls: int) -> JsonResponse:
    for _ in range(calls):
        requests.get(f"{UPSTREAM}/stock", timeout=10).raise_for_status()
    return JsonResponse({})


@csrf_exempt
def pay(request: HttpRequest) -> JsonResponse:
    key = request.headers["Idempotency-Key"]
    if not Effect.objects.filter(kind="payment", name=key).exists():
        requests.post(f"{UPSTREAM}/charge", key, timeout=10).raise_for_status()
        Effect.objects.create(kind="payment", name=key)
    return JsonResponse({})


def weather(request: HttpRequest) -> JsonResponse:
    try:
        return JsonResponse(retrying.get(f"{UPSTREAM}/weather", timeout=0.5).json())
    except requests.RequestException:
        return JsonResponse({}, status=503)


def feed(request: HttpRequest) -> JsonResponse:
    try:
        return JsonResponse({"feed": requests.get(f"{UPSTREAM}/feed", timeout=1).text})
    except requests.RequestException:
        return JsonResponse({}, status=504)


report = views.report


@csrf_exempt
def enqueue(request: HttpRequest) -> JsonResponse:
    for arguments in json.loads(request.body):
        tasks.work.delay(*arguments)
    return JsonResponse({})


@csrf_exempt
def write(request: HttpRequest, upstream: str, name: str) -> JsonResponse:
    tasks.put.delay(f"{UPSTREAM}/{upstream}/{name}", request.GET.dict())
    return JsonResponse({})


@csrf_exempt
def checkout(request: HttpRequest, name: str) -> JsonResponse:
    chain(
        tasks.write.si("reserve", name),
        tasks.call.si("charge", name),
        tasks.call.si("label", name),
        tasks.write.si("receipt", name),
    ).delay()
    return JsonResponse({})
