"""Shows the output cache, on a view that calls an upstream."""

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from cache_app import output_cache
from outbound import session


@require_safe
@output_cache(ttl=30, vary_by_query=["city"], tags=["forecast"])
def forecast(request: HttpRequest) -> JsonResponse:
    response = session("weather").get("/forecast", params={"city": request.GET.get("city", "Lyon")})
    if response.status_code == 404:
        return JsonResponse({"detail": "There is no forecast for that city."}, status=404)
    if not response.ok:
        return JsonResponse({"detail": "The weather service is failing."}, status=502)
    return JsonResponse(response.json())
