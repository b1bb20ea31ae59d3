"""Jobs that start programs. A worker loads them with `--include`."""

import os
import subprocess
import time
from pathlib import Path

from jobs import job


def script(name):
    """A shell that starts a program of its own, and writes that one's id to a file."""
    return f"sleep 120 & echo $! > {name}.new; mv {name}.new {name}.reached; wait"


def start(name, how):
    if how == "run":
        subprocess.run(script(name), shell=True, check=False)
    elif how == "system":
        os.system(script(name))
    else:
        subprocess.Popen(
            script(name), shell=True, env={"PATH": os.defpath}, start_new_session=how == "detach"
        )
        while not Path(f"{name}.reached").exists():
            time.sleep(0.01)
    if how == "ignore-sigterm":
        time.sleep(120)
    if how == "crash":
        os._exit(1)


patient = job(name="starting.patient", retries=0)(start)
hurried = job(name="starting.hurried", retries=0, timeout=1)(start)
