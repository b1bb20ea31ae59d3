"""Installs the servers and the browser that the tests start, if this machine lacks them."""

import sys

from project import programs
from tests.support import environments
from tests.support.browser import CHROMEDRIVER, CHROMIUM
from tests.support.servers import HAPROXY, NGINX, POSTGRES, TOOLS

if __name__ == "__main__":
    try:
        programs.ensure(programs.REDIS, TOOLS)
        programs.ensure(POSTGRES, TOOLS)
        programs.ensure(NGINX, TOOLS)
        programs.ensure(HAPROXY, TOOLS)
        environments.python_for_django_6()
        programs.ensure(CHROMIUM, TOOLS)
        programs.ensure(CHROMEDRIVER, TOOLS)
    except programs.ProgramMissing as error:
        sys.exit(str(error))
