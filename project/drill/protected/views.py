import json

from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from cache_app import data_cache, output_cache
from inbound import idempotent
from outbound import session
from project.drill.common import views
from project.drill.common.models import Effect
from project.drill.protected import tasks
from relay import deliver


def price(request: HttpRequest) -> JsonResponse:
    def load() -> object:
        return session("services").get("/price").json()

    return JsonResponse(data_cache.get_or_set("price", load, ttl=300))


@output_cache(ttl=60)
class CachedAccount(views.Account):
    pass


def stock(request: HttpRequest, calls: int) -> JsonResponse:
    for _ in range(calls):
        session("services").get("/stock").raise_for_status()
    return JsonResponse({})


@csrf_exempt
@idempotent
def pay(request: HttpRequest) -> JsonResponse:
    key = request.headers["Idempotency-Key"]
    session("services").post("/charge", key).raise_for_status()
    Effect.objects.create(kind="payment", name=key)
    return JsonResponse({})


def weather(request: HttpRequest) -> JsonResponse:
    return JsonResponse(session("weather").get("/weather", timeout=0.5).json())


def feed(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"feed": session("services", retry=False).get("/feed", timeout=1).text})


@csrf_exempt
def enqueue(request: HttpRequest) -> JsonResponse:
    for arguments in json.loads(request.body):
        tasks.work.enqueue(*arguments)
    return JsonResponse({})


@csrf_exempt
def write(request: HttpRequest, upstream: str, name: str) -> JsonResponse:
    deliver(upstream, "PUT", f"/{upstream}/{name}", json=request.GET.dict(), order_key=name)
    return JsonResponse({})


@csrf_exempt
def checkout(request: HttpRequest, name: str) -> JsonResponse:
    tasks.check_out.enqueue(name)
    return JsonResponse({})
