"""The guide's job and its tests, collected as they stand there."""

from seawall.pytest_plugin import seawall_clock, seawall_offline, seawall_upstream  # noqa: F401
from tests.manual import inventory  # noqa: F401
from tests.support.docs import examples

for example in examples("write-a-checkout.md", "python"):
    exec(compile(example, "write-a-checkout.md", "exec"))
