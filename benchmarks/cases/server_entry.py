"""An uncached trivial DRF view from one process under wrk, against stock Django."""

import requests

from benchmarks import servers
from benchmarks.measuring import Target, figure, medians, requests_a_second

URLS = """
from django.urls import path
from rest_framework.decorators import api_view
from rest_framework.response import Response
from inbound import concurrency_limit, deadline

def hello(request):
    return Response({"hello": "world"})

urlpatterns = [
    path("stock", api_view(["GET"])(hello)),
    path("protected", deadline(15)(concurrency_limit(permits=16, queue=4)(api_view(["GET"])(hello)))),
]
"""


def run():
    with servers.site_with({"urls.py": URLS}) as site:
        urls = {f"stock, {name}": f"{url}/bench/stock" for name, url in servers.stock_servers(site).items()}
        urls["Seawall, uvicorn"] = f"{servers.uvicorn(site)}/bench/protected"
        urls["Seawall, gunicorn gthread"] = (
            f"{servers.gunicorn(site, 'project.wsgi', '--threads', 8)}/bench/protected"
        )
        urls["Seawall, granian"] = f"{servers.granian(site)}/bench/protected"
        for url in urls.values():
            requests.get(url, timeout=30).raise_for_status()
        rates = medians(
            {name: requests_a_second(url, 2, connections=16) for name, url in urls.items()}, rounds=5
        )
    yield from (figure(name, f"{rate:,.0f} a second") for name, rate in rates.items())
    ours, gthread = (
        rates["Seawall, uvicorn"],
        max(rate for name, rate in rates.items() if "stock, gunicorn g" in name),
    )
    yield Target("against the better stock gthread", ours / gthread, at_least=1)
    yield Target("against stock uvicorn", ours / rates["stock, uvicorn"], at_least=3)
