import logging

from seawall.telemetry.events import Event

draining = Event("lifecycle.draining", "No longer ready. The port closes in {delay:g} s")
stopping = Event("lifecycle.stopping", "Stopping: {cause}")
cancelling = Event("lifecycle.cancelling", "Out of time, so cancelling {what}", logging.WARNING)
overran = Event("lifecycle.overran", "Exiting without waiting any longer for {what}", logging.ERROR)
hurried = Event("lifecycle.hurried", "A second signal: exiting at once", logging.WARNING)
stopped = Event("lifecycle.stopped", "Stopped in {seconds:.2f} s")
misfit = Event("lifecycle.misfit", "{problem}", logging.WARNING)
