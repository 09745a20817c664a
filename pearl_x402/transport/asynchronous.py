"""The async transport, over aiohttp."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
import httpx
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from pearl_x402 import sizes
from pearl_x402.forks import ForkAware
from pearl_x402.transport.common import LINGER_SECONDS, Environment, decoded_headers, timeouts

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.InvalidURL)


class AsyncBody(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def read(self) -> bytes:
        """The next bytes to arrive, or none at the end."""
        content = self._response.content
        try:
            return await content.readany()
        except _FAILURES as failure:
            # aiohttp raises ahead of the bytes that came before the fault, which were paid for,
            # and has no public way to read them.
            if held := content._read_nowait(-1):
                return held
            raise _as_httpx(failure) from None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while packet := await self.read():
            yield packet

    async def linger(self) -> None:
        if not self._response.content.is_eof():
            with suppress(httpx.RequestError, TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await self.read()

    def close(self) -> None:
        """Not a coroutine, so a cancellation cannot interrupt it."""
        # A body that arrived to its end has given its connection back already.
        self._response.close()

    async def aclose(self) -> None:
        self.close()


class AsyncTransport(httpx.AsyncBaseTransport, ForkAware):
    def start_afresh(self) -> None:
        self._environment = Environment()
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connect, read = timeouts(request)
        try:
            response = await self._session().request(
                request.method,
                URL(str(request.url), encoded=True),
                data=await request.aread() or None,
                headers=request.headers.multi_items(),
                timeout=aiohttp.ClientTimeout(connect=connect, sock_read=read),
                proxy=self._environment.proxy_for(request.url),
                ssl=self._environment.tls if request.url.scheme == "https" else True,
                allow_redirects=False,
                middlewares=() if request.method == "POST" else (_never_resend,),
            )
        except _FAILURES as failure:
            raise _as_httpx(failure) from None
        headers = decoded_headers(response.raw_headers)
        return httpx.Response(response.status, headers=headers, stream=AsyncBody(response))

    async def aclose(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    def _session(self) -> aiohttp.ClientSession:
        """A session belongs to one event loop, and a client may be used from several."""
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            for ended in [other for other in list(self._sessions) if other.is_closed()]:
                self._sessions.pop(ended, None)
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Content-Type",),
                max_field_size=sizes.HEADER,
            )
        return self._sessions[loop]


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats an idempotent request after a disconnection, if it sees its own error."""
    try:
        return await send(request)
    except _FAILURES as failure:
        raise _as_httpx(failure) from None


def _as_httpx(failure: Exception) -> httpx.RequestError:
    if isinstance(failure, aiohttp.ConnectionTimeoutError):
        return httpx.ConnectTimeout("timed out while connecting")
    if isinstance(failure, TimeoutError):
        return httpx.ReadTimeout("timed out")
    # Only the message: the whole of some of these holds the request's headers or proxy login.
    detail = str(getattr(failure, "os_error", None) or getattr(failure, "message", failure))
    if isinstance(failure, _NEVER_SENT):
        return httpx.ConnectError(detail)
    return httpx.ReadError(detail)
