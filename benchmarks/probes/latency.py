"""How long a reader waits: for the first token, and between tokens."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from itertools import pairwise
from statistics import median, quantiles

from benchmarks.contestants.served import Streamer, through_proxy
from benchmarks.probes.calls import call_concurrently
from benchmarks.script import FREE, PAID, answer_to, check
from benchmarks.workloads import WARM_UP
from pearl_x402 import AsyncPearl

_IDLE_SECONDS = 0.15  # long enough for the ledger's thread to have ended
_TICKS = "words 1000 500"


def first_token(calls: int) -> dict[str, float]:
    """Milliseconds to the first token of a paid call, from the library and through the proxy."""

    async def measure() -> dict[str, float]:
        async with AsyncPearl() as pearl, through_proxy(PAID) as (proxied, _):
            ways = {"library": partial(_stream, pearl, PAID), "proxy": proxied}
            waits: dict[str, list[float]] = {name: [] for name in ways}
            for _ in range(calls + 1):
                for name, stream in ways.items():
                    await asyncio.sleep(_IDLE_SECONDS)
                    waits[name].append((await _arrivals(stream, "words 2 50"))[0])
        return {name: median(times[1:]) for name, times in waits.items()}

    return asyncio.run(measure())


def stall(callers: int) -> dict[str, float]:
    """The gaps in a free stream that ticks every 2 ms, while the same client makes paid calls."""

    async def measure() -> dict[str, float]:
        async def pay(prompt: str) -> str:
            return (await pearl.chat(prompt, model=PAID)).text

        async with AsyncPearl() as pearl:
            await call_concurrently(pay, WARM_UP)
            ticking = asyncio.create_task(_arrivals(partial(_stream, pearl, FREE), _TICKS))
            while not ticking.done():
                await call_concurrently(pay, WARM_UP._replace(calls=callers, at_once=callers))
        gaps = [later - earlier for earlier, later in pairwise(ticking.result())]
        return {"usual_stall_ms": quantiles(gaps, n=20)[-1], "longest_stall_ms": max(gaps)}

    return asyncio.run(measure())


async def _stream(pearl: AsyncPearl, model: str, prompt: str) -> AsyncIterator[str]:
    async with pearl.stream(prompt, model=model) as deltas:
        async for delta in deltas:
            yield delta.text


async def _arrivals(stream: Streamer, prompt: str) -> list[float]:
    """When each piece of text came, in milliseconds after the call began."""
    began = time.monotonic()
    pieces = [(text, time.monotonic()) async for text in stream(prompt) if text]
    check("text", "".join(text for text, _ in pieces), answer_to(prompt))
    return [(moment - began) * 1000 for _, moment in pieces]
