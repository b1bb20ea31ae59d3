"""Log formats that carry the request id: a line for people, and JSON for collectors."""

import json
import logging
import math
from datetime import UTC, datetime
from typing import Any

from seawall.telemetry import request_ids, traces


class LineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        request_id = request_ids.current.get()
        tag = f" [request_id={request_id}]" if request_id else ""
        return f"{self.formatTime(record)} {record.levelname} {record.name}: {record.message}{tag}"


class JsonFormatter(logging.Formatter):
    """Leaves out what others put in `extra`: Django puts whole requests there, and Celery arguments."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if request_id := request_ids.current.get():
            line |= {"request_id": request_id, **traces.current_ids()}
        if isinstance(fields := getattr(record, "fields", None), dict):
            line["event"] = _plain(getattr(record, "event", None))
            line["fields"] = {str(name): _plain(value) for name, value in fields.items()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        return json.dumps(line)


def _plain(value: object) -> object:
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else str(value)
