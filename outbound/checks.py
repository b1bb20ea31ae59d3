from typing import Any

import urllib3
from django.core import checks

from outbound.config import Policy, config
from outbound.pipeline.assembly import assemble, needs_thread
from seawall.errors import ConfigError


@checks.register()
def policies_are_sound(**_: Any) -> list[checks.CheckMessage]:
    named = {f"upstreams.{name}": policy for name, policy in config().upstreams.items()}
    return [
        found
        for key, policy in {"outbound": config().outbound, **named}.items()
        for found in _check(key, policy)
    ]


@checks.register(checks.Tags.security, deploy=True)
def decompression_is_bounded(**_: Any) -> list[checks.CheckMessage]:
    if tuple(map(int, urllib3.__version__.split(".")[:2])) >= (2, 6):  # type: ignore[attr-defined]
        return []
    message = "This urllib3 decompresses each chunk whole, before max_response_size can refuse it."
    hint = 'Install "urllib3>=2.6" if you call upstreams that you do not trust.'
    return [checks.Warning(message, hint=hint, id="seawall_outbound.W003")]


def _check(key: str, policy: Policy) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    try:
        assemble(policy.stages)
        found += [_thread_notice(name) for name in policy.stages if needs_thread(name)]
    except ConfigError as error:
        found.append(checks.Error(str(error), hint=f"Fix {key}.pipeline.", id="seawall_outbound.E001"))
    total, attempt = policy.total_timeout, policy.attempt_timeout
    if total and attempt and attempt > total and "attempt_timeout" in policy.model_fields_set:
        message = f"{key}.attempt_timeout ({attempt:g} s) is longer than its total_timeout ({total:g} s)."
        found.append(checks.Warning(message, hint="Raise total_timeout.", id="seawall_outbound.W001"))
    if policy.hedge and attempt and policy.hedge.delay >= attempt:
        message = f"{key}.hedge.delay is not below its attempt_timeout, so no hedge is ever sent."
        found.append(checks.Warning(message, hint="Lower hedge.delay.", id="seawall_outbound.W002"))
    return found


def _thread_notice(stage: str) -> checks.CheckMessage:
    return checks.Info(
        f"The pipeline stage {stage} cannot run on an event loop, so each async call gives it a thread.",
        hint="Write it as `async def`, with `await send(call)`. It then serves sync calls too.",
        id="seawall_outbound.I001",
    )
