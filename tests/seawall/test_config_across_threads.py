"""Pydantic builds a deferred model at its first use. Some versions do that with no lock, so that threads
fail, and others under a lock that a forked child inherits."""

import os

from seawall.config import config, schema
from seawall.config.values import Section


def test_no_table_is_left_for_a_request_to_build():
    class Table(Section):
        size: int

    assert Table.__pydantic_complete__
    assert schema().__pydantic_complete__


def test_a_forked_child_keeps_its_parents_schema():
    inherited = schema()
    if not (child := os.fork()):
        code = 1
        try:
            code = 0 if type(config()) is inherited else 2
        finally:
            os._exit(code)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
