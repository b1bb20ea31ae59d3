import logging

from seawall.telemetry.events import Event

panel_failed = Event("dashboard.panel_failed", "Cannot read the {panel}: {error}", logging.ERROR, ("panel",))
