"""The keywords of a call."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pearl_x402.chat.messages import Image
from pearl_x402.errors import InvalidRequestError
from pearl_x402.money import Dollars
from pearl_x402.text import did_you_mean, one_line

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Reasoning(TypedDict, total=False):
    enabled: bool
    effort: Effort
    max_tokens: int


class Sampling(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    stop: str | Sequence[str] | None
    seed: int | None


class CompleteOptions(Sampling, total=False):
    model: str | None
    fallback: Sequence[str] | None
    customer: str | None
    idempotency_key: str | None
    max_cost: Dollars | None
    extra_body: Mapping[str, Any] | None


class RunOptions(CompleteOptions, total=False):
    system: str | None
    template: str | None
    images: Sequence[Image] | None
    reasoning: Reasoning | None
    response_format: Mapping[str, Any] | None
    tool_choice: str | Mapping[str, Any] | None


class ChatOptions(RunOptions, total=False):
    tools: Sequence[Mapping[str, Any]] | None


_SENT = {*Sampling.__annotations__, "reasoning", "response_format", "tools", "tool_choice"}
_ROUTED = {"model", "messages", "prompt", "stream", "template"}


def model_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """The part of the request body that the model reads. A misspelt keyword is an error."""
    for unknown in options.keys() - ChatOptions.__annotations__.keys():
        advice = did_you_mean(unknown, ChatOptions.__annotations__)
        raise InvalidRequestError(
            f"{one_line(unknown)} is not an option.",
            f"{advice} A provider's own parameters go in extra_body.".strip(),
        )
    extra = options.get("extra_body") or {}
    for name in _ROUTED.intersection(extra):
        raise InvalidRequestError(f"extra_body cannot set {name}.")
    parameters = {**{k: v for k, v in options.items() if k in _SENT and v is not None}, **extra}
    for name, value in parameters.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidRequestError(f"{one_line(name)} must be a finite number.")
    return parameters
