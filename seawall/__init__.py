"""What all of Seawall's apps share."""

from seawall import cancellation
from seawall.errors import Cancelled, SeawallError
from seawall.services.channel import Channel, ChannelClosed, ChannelFull
from seawall.services.declarations import service, warm_up
from seawall.telemetry.request_ids import request_id

__version__ = "0.2.0"

__all__ = [
    "Cancelled",
    "Channel",
    "ChannelClosed",
    "ChannelFull",
    "SeawallError",
    "cancellation",
    "request_id",
    "service",
    "warm_up",
]
