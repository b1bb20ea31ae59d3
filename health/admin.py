import os
import socket

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from health.models import HealthCheck
from health.reports import report
from seawall.health_checks import registered
from seawall.interfaces.admin import PageAdmin


@admin.register(HealthCheck)
class HealthCheckAdmin(PageAdmin):
    def page_view(self, request: HttpRequest) -> HttpResponse:
        found = report()
        rows = [(check, sorted(registered[check.name].tags), check.seconds * 1000) for check in found.checks]
        title = f"Health: {found.status}"
        return self.render(request, "list", title, rows=rows, host=socket.gethostname(), pid=os.getpid())
