"""The least that reads a stream: aiohttp, and pydantic for each chunk."""

from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from benchmarks.contestants import SELLER_URL
from benchmarks.script import user_says

CHAT_URL = f"{SELLER_URL}/v1/chat/completions"


class _Delta(TypedDict, total=False):
    content: str | None


class _Choice(TypedDict):
    delta: _Delta


class _Chunk(TypedDict):
    choices: list[_Choice]


_parse = TypeAdapter(_Chunk).validator.validate_json


def open_session(headers: dict[str, str] | None = None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers)


def chat_request(model: str, prompt: str) -> dict[str, Any]:
    return {"model": model, "messages": user_says(prompt), "stream": True}


def texts_in(events: bytes) -> list[str]:
    chunks = (_parse(event[6:]) for event in events.split(b"\n\n") if event.startswith(b"data: {"))
    return [choice["delta"].get("content") or "" for c in chunks for choice in c["choices"]]


async def read_texts(response: aiohttp.ClientResponse) -> AsyncIterator[str]:
    """The text of each packet, as it arrives."""
    response.raise_for_status()
    unfinished = b""
    while packet := await response.content.readany():
        events, _, unfinished = (unfinished + packet).rpartition(b"\n\n")
        yield "".join(texts_in(events))
