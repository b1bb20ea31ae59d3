"""What is particular to httpx clients, and the SDKs that are built on them."""

import asyncio
import json
import threading

import anthropic
import httpx
import httpx2
import openai
import pytest

import outbound
from outbound import async_transport, transport
from outbound.testing import Reply
from tests.support.servers import free_port

either_package = pytest.mark.parametrize("package", [httpx, httpx2])
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@either_package
def test_errors_are_those_that_the_clients_users_catch(package, configure, upstream):
    upstream.script("/slow", Reply(delay=60))
    upstream.script("/reset", Reply(reset=True))
    client = package.Client(transport=transport("api", retry=False), timeout=0.3)
    with pytest.raises(package.ReadTimeout):
        client.get("/slow")
    with pytest.raises(package.ReadError):
        client.post("/reset")
    configure(url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(package.ConnectError) as raised:
        client.post("/")
    assert isinstance(raised.value, outbound.ConnectionFailed)
    assert raised.value.request.method == "POST"


@either_package
def test_an_async_body_streams_both_ways(package):
    """Neither side sends its second part before the other has seen the first."""

    async def exchange():
        uploaded, downloaded = asyncio.Event(), asyncio.Event()

        async def serve(reader, writer):
            await reader.readuntil(b"first")
            uploaded.set()
            await reader.readuntil(b"0\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
            await downloaded.wait()
            writer.write(b"3\r\ntwo\r\n0\r\n\r\n")
            writer.close()

        async def body():
            yield b"first"
            await uploaded.wait()
            yield b"second"

        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with package.AsyncClient(transport=async_transport()).stream(
                "POST", url, content=body()
            ) as it:
                return [(part, downloaded.set())[0] async for part in it.aiter_bytes()]

    assert asyncio.run(exchange()) == [b"one", b"two"]


def test_async_calls_start_no_threads_and_a_cancelled_one_frees_its_place(configure, upstream):
    configure(max_concurrency=50)
    upstream.script("/slow", Reply(delay=60))
    upstream.script("/", Reply(200))

    def own_threads():
        return {it for it in threading.enumerate() if "process_request" not in it.name}

    async def crowd():
        client = httpx.AsyncClient(transport=async_transport("api"), timeout=None)
        await client.get("/")
        before = own_threads()
        tasks = [asyncio.create_task(client.get("/slow")) for _ in range(50)]
        async with asyncio.timeout(30):
            while len(upstream.calls("/slow")) < 50:
                await asyncio.sleep(0.01)
        assert own_threads() <= before
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return await asyncio.gather(*(client.get("/") for _ in range(50)))

    assert {it.status_code for it in asyncio.run(crowd())} == {200}


def test_openai_gets_the_configured_key_and_its_own_errors(configure, upstream):
    configure(headers={"Authorization": "Bearer real"}, breaker={"minimum_calls": 2, "open_for": 60})
    message = {"role": "assistant", "content": "Hi"}
    upstream.script("/chat/completions", Reply(json={"choices": [{"message": message}]}), Reply(500))
    http_client = openai.DefaultHttpxClient(transport=transport("api"))
    client = openai.OpenAI(base_url=upstream.url, api_key="unused", max_retries=0, http_client=http_client)

    assert client.chat.completions.create(**CHAT).choices[0].message.content == "Hi"
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(**CHAT)
    with pytest.raises(openai.APIConnectionError) as raised:
        client.chat.completions.create(**CHAT)
    assert isinstance(raised.value.__cause__, outbound.CircuitOpen)
    assert [it.headers["Authorization"] for it in upstream.calls()] == ["Bearer real"] * 2


def test_anthropic_streams_over_the_async_transport_and_times_out_as_it_expects(upstream):
    deltas = [{"type": "content_block_delta", "delta": {"type": "text_delta", "text": it}} for it in "ab"]
    events = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in deltas)
    headers = {"Content-Type": "text/event-stream", "Content-Length": None}
    upstream.script("/v1/messages", Reply(200, events, headers), Reply(delay=60))

    async def converse():
        http_client = anthropic.DefaultAsyncHttpxClient(transport=async_transport("api", attempt_timeout=1))
        client = anthropic.AsyncAnthropic(
            base_url=upstream.url, api_key="k", max_retries=0, http_client=http_client
        )
        stream = await client.messages.create(**CHAT, max_tokens=9, stream=True)
        assert [event.delta.text async for event in stream] == ["a", "b"]
        with pytest.raises(anthropic.APITimeoutError):
            await client.messages.create(**CHAT, max_tokens=9)

    asyncio.run(converse())


def test_a_lone_percent_sign_leaves_the_escapes_beside_it_alone(upstream):
    httpx.Client(transport=transport("api")).get("/a%2Fb/100%?q=%26&r=5%")
    assert upstream.calls()[0].target == "/a%2Fb/100%25?q=%26&r=5%25"
