"""A record of what reached the sandbox, for tests to look at."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pearl_x402.sandbox.seller import PAYMENT_HEADER, nonce_in
from pearl_x402.sandbox.web import from_json

REQUESTS_KEPT = 1000


@dataclass(frozen=True)
class SeenRequest:
    method: str
    path: str
    body: Any
    """The parsed JSON, or None."""
    paid: bool
    """Whether it carried a payment, good or bad."""
    content: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


class Journal:
    """Wraps an app, and notes each request before the app can refuse it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.requests: deque[SeenRequest] = deque(maxlen=REQUESTS_KEPT)
        self.nonces: dict[str, None] = {}  # a set that keeps its order

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        payment = request.headers.get(PAYMENT_HEADER)
        if payment and (nonce := nonce_in(payment)):
            self.nonces[nonce] = None
        try:
            content = await request.body()
        except ClientDisconnect:
            return
        self.requests.append(
            SeenRequest(
                method=request.method,
                path=scope["path"],
                body=from_json(content),
                paid=payment is not None,
                content=content,
                headers=request.headers,
            )
        )
        unread: list[Message] = [{"type": "http.request", "body": content}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send)
