from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from health.reports import Report, report
from health.results import Status
from seawall.interfaces.api import OperatorView
from seawall.interfaces.api.fields import Input, Text, Word

_STATUSES = [status.value for status in Status]


class CheckSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    status = Word(_STATUSES)
    detail = serializers.CharField(allow_blank=True, help_text="The cause, if it is not Healthy.")
    seconds = serializers.FloatField(help_text="How long it took.")


class HealthSerializer(serializers.Serializer[Any]):
    status = Word(_STATUSES, help_text="The worst among the checks that ran.")
    checks = CheckSerializer(many=True)


class CheckFilterSerializer(Input):
    tag = Text(required=False, max_length=64, help_text="Run only the checks with this tag, such as `ready`.")
    status = Word(_STATUSES, required=False, help_text="List only the checks with this status.")


class Health(OperatorView):
    @extend_schema(parameters=[CheckFilterSerializer], responses=HealthSerializer)
    def get(self, request: Request) -> Response:
        """What each check finds in the process that answers, worst first. It is 200 whatever they find."""
        wanted = self.read_query(CheckFilterSerializer)
        found = report(wanted.get("tag"))
        listed = [check for check in found.checks if check.status == wanted.get("status", check.status)]
        body = HealthSerializer(Report(found.status, listed)).data
        return Response(body, headers={"Cache-Control": "no-store"})
