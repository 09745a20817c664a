"""Tells a caller's automatic retry from a deliberate second call with the same body."""

import hashlib
import hmac
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pearl_x402.ledger.claims import Once

_SDK_TIMEOUT = 600
_LONGEST_BACKOFF = 60


class RetryGuard:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._timed_out: dict[str, float] = {}

    @contextmanager
    def watching(self, body: bytes, headers: Mapping[str, str]) -> Iterator[Once]:
        """A retry clashes with any recent payment for its body.

        A first attempt clashes only with its own retry having overtaken it.
        """
        # Keyed, so that the ledger cannot be used to confirm a guess at a prompt.
        digest = hmac.new(self._secret, body, hashlib.sha256).hexdigest()
        first, retry = f"first {digest}", f"retry {digest}"
        timeout = _number(headers.get("x-stainless-read-timeout")) or _SDK_TIMEOUT
        began = time.monotonic()
        # OpenAI's SDKs count their retries. Some frameworks retry above the SDK, unannounced.
        after_timeout = began < self._timed_out.get(digest, 0)
        try:
            if retries := _number(headers.get("x-stainless-retry-count")) or after_timeout:
                attempt = max(timeout, _SDK_TIMEOUT) + _LONGEST_BACKOFF
                yield Once(retry, (first, retry), lookback=retries * attempt)
            else:
                yield Once(first, (retry,), lookback=0)
        except BaseException as ending:
            left_at = time.monotonic()
            if not isinstance(ending, Exception) and left_at - began > 0.9 * timeout:
                self._timed_out = {
                    d: until for d, until in self._timed_out.items() if until > left_at
                }
                self._timed_out[digest] = left_at + _LONGEST_BACKOFF
            raise


def _number(header: str | None) -> float:
    is_number = header and len(header) < 20 and header.replace(".", "", 1).isdecimal()
    return min(float(header), 86_400) if header and is_number else 0
