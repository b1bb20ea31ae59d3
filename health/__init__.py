"""Liveness, readiness and startup probes, and the health checks behind them."""

from health.reports import Report, report
from health.results import Status
from seawall.health_checks import check

__all__ = ["Report", "Status", "check", "report"]
