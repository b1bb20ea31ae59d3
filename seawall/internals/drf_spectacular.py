from typing import Any

from drf_spectacular.openapi import AutoSchema


class HookedSchema(AutoSchema):
    strict_serializers: tuple[type, ...] = ()  # Their schemas forbid unknown fields.

    def describe_response(self, response: Any, status: int, media_type: str) -> Any:
        return self._get_response_for_code(response, str(status), [media_type])  # type: ignore[no-untyped-call]

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        mapped = super()._map_basic_serializer(serializer, direction)  # type: ignore[no-untyped-call]
        strict = isinstance(serializer, self.strict_serializers)
        return mapped | {"additionalProperties": False} if strict else mapped
