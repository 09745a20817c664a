"""A whole script that makes one call. It imports as little as a user's would."""

from typing import Any

from benchmarks.contestants import connect


def ask(contestant: str, model: str, prompt: str) -> str:
    client = connect(contestant, model)
    if hasattr(client, "__aenter__"):
        import asyncio

        return asyncio.run(_ask_async(client, prompt))
    with client as ask:
        return ask(prompt)


async def _ask_async(client: Any, prompt: str) -> str:
    async with client as ask:
        return await ask(prompt)
