"""A reply as a whole, and as the pieces in which it is streamed."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pearl_x402.sandbox.web import Json

ARGUMENT_CHARACTERS_PER_TOKEN = 6


@dataclass(frozen=True)
class ScriptedReply:
    """What the model will say, exactly."""

    text: str = ""
    reasoning: str = ""
    tool_calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    """Pairs of name and arguments. Arguments given as a string are sent as they are."""
    finish_reason: str | None = None
    """By default `tool_calls` when there are any, otherwise `stop`."""


@dataclass(frozen=True)
class Piece:
    """One token of a reply, or its end, or an upstream server's count of tokens."""

    delta: Json = field(default_factory=dict)
    finish_reason: str | None = None
    usage: Json | None = None


def tokens(text: str) -> list[str]:
    """The sandbox's tokens are words, each with the space before it."""
    return re.findall(r"\s*\S+|\s+", text)


def pieces_of(reply: ScriptedReply, max_tokens: int | None = None) -> list[Piece]:
    pieces = [Piece(delta) for delta in _deltas(reply)]
    if max_tokens is not None and len(pieces) > max_tokens:
        return [*pieces[:max_tokens], Piece(finish_reason="length")]
    natural_end = "tool_calls" if reply.tool_calls else "stop"
    return [*pieces, Piece(finish_reason=reply.finish_reason or natural_end)]


def message_of(pieces: Sequence[Piece]) -> Json:
    """The assistant's turn, as a reply that is not streamed holds it."""

    def joined(key: str) -> str:
        return "".join(piece.delta.get(key) or "" for piece in pieces)

    message: Json = {"role": "assistant", "content": joined("content")}
    if reasoning := joined("reasoning"):
        message["reasoning"] = reasoning
    if calls := _tool_calls(pieces):
        message |= {"content": message["content"] or None, "tool_calls": calls}
    return message


def _deltas(reply: ScriptedReply) -> Iterator[Json]:
    yield from ({"reasoning": token} for token in tokens(reply.reasoning))
    yield from ({"content": token} for token in tokens(reply.text))
    for index, (name, arguments) in enumerate(reply.tool_calls):
        opening = {"id": f"call_{secrets.token_hex(4)}", "type": "function"}
        function = {"name": name, "arguments": ""}
        yield {"tool_calls": [{"index": index, **opening, "function": function}]}
        text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments))
        for start in range(0, len(text), ARGUMENT_CHARACTERS_PER_TOKEN):
            fragment = text[start : start + ARGUMENT_CHARACTERS_PER_TOKEN]
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}


def _tool_calls(pieces: Sequence[Piece]) -> list[Json]:
    calls: dict[int, Json] = {}
    for fragment in (each for piece in pieces for each in piece.delta.get("tool_calls") or ()):
        blank = {"name": "", "arguments": ""}
        call = calls.setdefault(
            fragment.get("index", 0),
            {"id": fragment.get("id"), "type": "function", "function": blank},
        )
        for key in blank:
            call["function"][key] += fragment.get("function", {}).get(key) or ""
    return list(calls.values())
