"""A relay in front of a seller that notes each payment and can lose or hold one."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.interop.servers import LOOPBACK, url_of

FRAMING = {"connection", "content-length", "host", "transfer-encoding"}


def lose_request(forward):
    """Hang up before the seller sees the payment."""


def lose_reply(forward):
    """Hang up after the seller has taken it."""
    forward()


class Relay(ThreadingHTTPServer):
    """`on_first_payment(forward)` returns the seller's reply, or None to hang up."""

    def __init__(self, seller_url, on_first_payment):
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = url_of(self.socket)
        self.seller = httpx.Client(base_url=seller_url, trust_env=False, timeout=60)
        self.on_first_payment = on_first_payment
        self.signatures = []

    @property
    def payloads(self):
        return [json.loads(base64.b64decode(header)) for header in self.signatures]


@contextmanager
def start_relay(seller_url, on_first_payment=lambda forward: forward()):
    with Relay(seller_url, on_first_payment) as relay, relay.seller:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(self._forward())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        signature = self.headers["payment-signature"]
        is_first_payment = signature and not self.server.signatures
        if signature:
            self.server.signatures.append(signature)
        if not is_first_payment:
            self._answer(self._forward(body))
        elif reply := self.server.on_first_payment(lambda: self._forward(body)):
            self._answer(reply)

    def _forward(self, body=None):
        headers = _without_framing(self.headers)
        return self.server.seller.request(self.command, self.path, headers=headers, content=body)

    def _answer(self, reply):
        self.send_response_only(reply.status_code)
        for name, value in _without_framing(reply.headers):
            self.send_header(name, value)
        self.send_header("content-length", str(len(reply.content)))
        self.end_headers()
        self.wfile.write(reply.content)


def _without_framing(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in FRAMING]
