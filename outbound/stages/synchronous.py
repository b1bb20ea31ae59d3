"""Runs a custom stage that is a plain function, whose `send` blocks until the response has arrived."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future

from django.db import connections
from requests import Response

from outbound.pipeline.call import AsyncSend, Call, Send
from seawall.cancellation import waiting
from seawall.cancellation.io_modes import SYNC
from seawall.cancellation.scopes import Scope, current
from seawall.errors import Reason
from seawall.processes.state import start_thread


async def synchronous(stage: Callable[[Call, Send], Response], call: Call, send: AsyncSend) -> Response:
    async def rest(call: Call) -> Response:
        return await send(call)

    if call.io is SYNC:
        return stage(call, lambda call: SYNC.run(rest(call)))

    # On an event loop it needs a thread of its own. A bounded pool could deadlock with two such stages.
    loop = asyncio.get_running_loop()
    result: Future[Response] = Future()

    def send_on_loop(call: Call) -> Response:
        sending = asyncio.run_coroutine_threadsafe(rest(call), loop)
        waiting.wait(sending)
        return sending.result()

    def run() -> None:
        try:
            result.set_result(stage(call, send_on_loop))
        except BaseException as error:
            result.set_exception(error)
        finally:
            connections.close_all()

    with Scope(parent=current.get()) as scope:
        context = contextvars.copy_context()
        start_thread("stage", lambda: context.run(run))
        try:
            await waiting.await_(result)
        except BaseException:
            scope.cancel(Reason.ABANDONED)
            raise
    return result.result()
