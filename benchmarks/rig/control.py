"""Talks to the seller and to our own servers from outside the measured client."""

import json
from collections import Counter
from typing import Any
from urllib.request import ProxyHandler, build_opener

_open = build_opener(ProxyHandler({})).open


def fetch(url: str, body: object = None) -> Any:
    with _open(url, None if body is None else json.dumps(body).encode(), timeout=60) as response:
        return json.load(response)


def take_counts(seller_url: str) -> Counter[str]:
    """What the stall has seen since the last time that it was asked."""
    return Counter(fetch(f"{seller_url}/counts"))
