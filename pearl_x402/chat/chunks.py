"""The parts of an OpenAI-style chunk or completion that are read. Any may be absent or null."""

import re
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict


class Function(TypedDict, total=False):
    name: str | None
    arguments: str | dict[str, Any] | None


class CallPiece(TypedDict, total=False):
    index: int | None
    id: str | None
    function: Function | None


class Content(TypedDict, total=False):
    content: str | None
    reasoning: str | None
    reasoning_content: str | None
    tool_calls: list[CallPiece] | None


class Choice(TypedDict, total=False):
    index: int | None
    delta: Content | None
    message: Content | None
    text: str | None  # from the raw-prompt endpoint
    finish_reason: str | None


class Chunk(TypedDict, total=False):
    choices: list[Choice] | None
    # An oddity in any of these must not cost the answer, so they are checked where used.
    id: Any
    model: Any
    system_fingerprint: Any
    usage: Any
    error: Any
    request_id: Any


parse_chunk = TypeAdapter(Chunk).validator.validate_json


class SurrogatePairs:
    """Rejoins an emoji that a JavaScript server has cut in two between chunks."""

    _FIRST_HALF = re.compile(r'\\ud[89ab]\w\w(?=")', re.IGNORECASE)
    _SECOND_HALF = re.compile(r'(?<=")\\ud[c-f]\w\w', re.IGNORECASE)

    def __init__(self) -> None:
        self._held = ""

    def mend(self, chunk: str) -> str:
        chunk = self._SECOND_HALF.sub(lambda half: self._held + half[0], chunk, count=1)
        first = self._FIRST_HALF.search(chunk)
        self._held = first[0] if first else ""
        return self._FIRST_HALF.sub("", chunk, count=1)
