"""A response whose body is bounded in size and time, whenever it is read."""

import copy
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self

import urllib3
from requests import PreparedRequest, RequestException, Response
from requests.cookies import extract_cookies_to_jar
from requests.structures import CaseInsensitiveDict
from requests.utils import get_encoding_from_headers, stream_decode_response_unicode

from outbound.errors import ResponseTooLarge

CHUNK = 64 * 1024


class BoundedResponse(Response):
    limit: int | None = None
    source = "The upstream"
    decode = True
    explain: Callable[[Exception], BaseException] | None = None
    on_wait: Callable[[bool], object] | None = None  # Told when a wait for a part starts and ends.
    set_cookies: list[str] | None = None  # `headers` joins them with commas, which cannot be undone.
    read_errors: tuple[type[Exception], ...] = (urllib3.exceptions.HTTPError, OSError)
    _received = 0
    _carrier: Any = None  # urllib3's connection.
    _failure: BaseException | None = None

    @classmethod
    def of(cls, request: PreparedRequest, raw: Any) -> Self:
        response = cls()
        response.raw, response._carrier = raw, raw.connection
        response.status_code = raw.status
        response.reason = raw.reason
        response.headers = CaseInsensitiveDict(dict(raw.headers.itermerged()))
        response.encoding = get_encoding_from_headers(response.headers)
        response.url = str(request.url)
        if "Set-Cookie" in response.headers:
            response.set_cookies = raw.headers.getlist("Set-Cookie")
            extract_cookies_to_jar(response.cookies, request, raw)  # type: ignore[no-untyped-call]
        return response

    @property
    def is_decoded(self) -> bool:
        """Whether the body that is read differs from the one that the headers describe."""
        codings = self.headers.get("Content-Encoding", "").lower().split(",")
        return self.decode and any(it.strip() in urllib3.HTTPResponse.CONTENT_DECODERS for it in codings)

    def load(self) -> None:
        if self.decode:
            self._content = b"".join(self.iter_content(CHUNK))
        else:
            self._content = b"".join(self._counted(self.raw.stream(CHUNK, decode_content=False)))
            self._content_consumed = True

    async def aread(self, on_part: Callable[[int], Awaitable[None]] | None = None) -> bytes:
        """Read the rest of the body, after which `content` has it. On a thread this never suspends."""
        if not isinstance(self._content, bytes):
            body = io.BytesIO()  # Joining a list of parts would take twice the memory.
            while part := await self.read_part():
                body.write(part)
                if on_part:
                    await on_part(self._received)
            self._content, self._content_consumed = body.getvalue(), True
        return self._content

    async def read_part(self) -> bytes:
        """Whatever has arrived of the body, as soon as anything has. Nothing at its end."""
        if self._failure is None:
            try:
                if self.on_wait:
                    self.on_wait(True)
                part = await self._read()
            except self.read_errors as error:
                self.fail(error)
            else:
                if self._is_within_limit(part):
                    return part
            finally:
                if self.on_wait:
                    self.on_wait(False)
        assert self._failure is not None
        raise copy.copy(self._failure)  # A copy, since its traceback refers to this response.

    def iter_content(self, chunk_size: int | None = 1, decode_unicode: bool = False) -> Iterator[Any]:
        if self._failure is not None:  # Reading on would find a clean end.
            raise copy.copy(self._failure)
        if self._content_consumed:
            return super().iter_content(chunk_size, decode_unicode)
        # Without a size, one read would decode a whole compressed body before it could be counted.
        chunks = self._counted(super().iter_content(chunk_size or CHUNK))
        return stream_decode_response_unicode(chunks, self) if decode_unicode else chunks  # type: ignore[no-untyped-call]

    def fail(self, error: Exception) -> BaseException:
        """Keep the error for every later read, and close the connection."""
        if self._failure is None:
            self._failure = self.explain(error) if self.explain else error
            if self._carrier is not None:
                self._carrier.is_spoiled = True
        self.close()
        return copy.copy(self._failure)

    async def _read(self) -> bytes:
        part: bytes = self.raw.read1(CHUNK, decode_content=self.decode)
        return part

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                if not self._is_within_limit(chunk):
                    break
                yield chunk
            else:
                return
        except (RequestException, urllib3.exceptions.HTTPError) as error:
            self.fail(error)
        assert self._failure is not None
        raise copy.copy(self._failure)

    def _is_within_limit(self, part: bytes) -> bool:
        self._received += len(part)
        if self.limit is not None and self._received > self.limit:
            self.fail(
                ResponseTooLarge(f"{self.source} sent more than {self.limit:,} bytes (max_response_size).")
            )
        return self._failure is None


def loaded_body(response: Response) -> bytes | None:
    """The body, unless it is still to be streamed. A custom stage may have returned any kind of response."""
    if isinstance(response, BoundedResponse) and not isinstance(response._content, bytes):
        return None
    return response.content or b""


async def parts_of(response: Response) -> AsyncIterator[bytes]:
    """The body's parts as they arrive. The caller closes the response."""
    if (body := loaded_body(response)) is None:
        assert isinstance(response, BoundedResponse)
        while part := await response.read_part():
            yield part
    elif body:
        yield body
