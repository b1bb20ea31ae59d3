"""drf-spectacular's settings."""

SETTINGS = {
    "TITLE": "Seawall",
    "VERSION": "1",
    "DESCRIPTION": (
        "Send `Authorization: Bearer <token>`, with a token from `seawall token create NAME --operator`. "
        "A caller that is no operator sees only its own deliveries. Errors are RFC 9457 problem documents."
    ),
    "PREPROCESSING_HOOKS": ["seawall.interfaces.api.schema.only_the_api"],
    # The default hook names enums after their field, and many fields are called `state`.
    "POSTPROCESSING_HOOKS": [],
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    # The viewer loads nothing from another host, and shows the schema to no validator.
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None, "defaultModelsExpandDepth": 0},
}
