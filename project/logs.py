"""One log format for Seawall, Django, Celery and the web server."""

import logging
import logging.config
import re
from typing import Any

from celery import signals

from project import environment
from seawall.errors import ConfigError

_FORMATTERS = {"text": "seawall.logs.LineFormatter", "json": "seawall.logs.JsonFormatter"}
_LEVELS = ("debug", "info", "warning", "error")
_SERVERS = ("uvicorn", "uvicorn.access", "gunicorn.error", "gunicorn.access")
_QUERY = re.compile(r"\?\S+")


def settings() -> dict[str, Any]:
    """The `LOGGING` setting."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"chosen": {"()": _FORMATTERS[_choice("SEAWALL_LOG_FORMAT", "text", *_FORMATTERS)]}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "chosen"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "seawall": {"level": _choice("SEAWALL_LOG_LEVEL", "info", *_LEVELS).upper()},
            "django": {"handlers": [], "level": "INFO"},  # Its own handlers are silent with DEBUG off.
            "django.request": {"level": "ERROR"},  # A client's 4xx is for the access log.
        },
    }


def configure(options: dict[str, Any]) -> None:
    """The `LOGGING_CONFIG`. Servers keep their own handlers, so that their options still apply."""
    logging.config.dictConfig(options)
    formatter = logging.root.handlers[0].formatter if logging.root.handlers else None

    def reformat(logger: logging.Logger, **_: Any) -> None:
        for handler in logger.handlers:
            handler.setFormatter(formatter)

    for name in _SERVERS:
        reformat(logging.getLogger(name))
        logging.getLogger(name).addFilter(_cut_queries)
    logging.getLogger("uvicorn.error").addFilter(_cut_queries)  # It logs the URLs of refused WebSockets.
    for signal in (signals.after_setup_logger, signals.after_setup_task_logger):
        signal.connect(reformat, weak=False, dispatch_uid=__name__)


def _cut_queries(record: logging.LogRecord) -> bool:
    """Strip query strings, which may hold secrets. `args` keeps its shape for the servers' formatters."""

    def cut(value: object) -> object:
        return _QUERY.sub("", value) if isinstance(value, str) else value

    # Update in place, because gunicorn's dict subclass has a default for missing keys.
    if isinstance(record.args, dict):
        record.args.update({name: cut(value) for name, value in record.args.items()})
    elif record.args:
        record.args = tuple(map(cut, record.args))
    return True


def _choice(variable: str, default: str, *choices: str) -> str:
    value = environment.text(variable).lower() or default
    if value not in choices:
        raise ConfigError(
            f"{variable} must be one of {', '.join(choices)}, not {environment.text(variable)!r}."
        )
    return value
