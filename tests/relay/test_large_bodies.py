"""A large body is handled in slices, with the same result and without copies."""

import asyncio
import hashlib
import random
import tracemalloc

from relay.deliveries import fingerprints
from relay.messages import rewriting
from relay.proxy import calls
from relay.routes import find_route

MOUNT = "https://relay.test/relay/shop"


def form(body):
    return fingerprints.Write("POST", "/a", {"content-type": "multipart/form-data; boundary=ab"}, body)


def test_a_forms_fingerprint_does_not_depend_on_where_its_slices_end(configure, monkeypatch):
    head = b'["shop", "POST", "/a", {"content-type": "multipart/form-data; boundary=(boundary)"}, %b]\n'
    head %= fingerprints.json.dumps(fingerprints.NOW, default=str).encode()
    choices = random.Random(1)
    for _ in range(2000):
        body = b"".join(choices.choices([b"\n", b"--ab", b"\n--ab", b"-", b"a"], k=choices.randrange(9)))
        monkeypatch.setattr(fingerprints, "_SLICE", choices.randint(1, 12))
        whole = (b"\n" + body).replace(b"\n--ab", b"\n--(boundary)")[1:]

        assert (
            fingerprints.fingerprint(find_route("shop"), form(body))
            == hashlib.sha256(head + whole).hexdigest()
        )


def test_a_url_is_rewritten_wherever_a_slice_ends(configure, upstream, monkeypatch):
    configure(relay={"rewrite_urls": True})
    replacer = rewriting.upload_replacer(find_route("shop"), {"content-type": "application/json"}, MOUNT)
    for size in range(1, 40):
        monkeypatch.setattr(rewriting, "_SLICE", size)

        assert replacer.whole(f'["{MOUNT}/a", "{MOUNT}"]'.encode()).decode() == (
            f'["{upstream.url}/v1/a", "{upstream.url}/v1"]'
        )


def test_a_large_body_is_not_copied_to_be_searched_or_digested(configure):
    configure(relay={"rewrite_urls": True})
    route, body = find_route("shop"), b"--ab\r\n" + b"x" * 20_000_000
    replacer = rewriting.upload_replacer(route, {"content-type": "application/json"}, MOUNT)
    tracemalloc.start()
    try:
        fingerprints.fingerprint(route, form(body))
        assert replacer.whole(body) is body
        assert tracemalloc.get_traced_memory()[1] < len(body) / 2
    finally:
        tracemalloc.stop()


def test_a_large_response_keeps_its_permit_until_its_last_block_ends_and_never_loses_it(configure):
    configure(relay={"max_buffered": "3MB"})
    route, large = find_route("shop"), calls.SMALL_BODY_SIZE + 1

    async def main():
        first, second, late = (calls.Buffering(route) for _ in range(3))
        with first:
            with first:
                await first(large)
            permits = calls._permits()["shop"]
            with second, late:
                cancelled, outlived = (asyncio.create_task(each(large)) for each in (second, late))
                await asyncio.sleep(0)
                cancelled.cancel()
                retried = asyncio.create_task(second(large))
                await asyncio.wait([cancelled])
                assert (permits.running, permits.waiting) == (1, 2)
        await asyncio.gather(outlived, retried)
        return permits.running

    assert asyncio.run(main()) == 0
