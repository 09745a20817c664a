"""Streams from an openai SDK client, whoever pays for it."""

from typing import Any

from benchmarks.script import Ask, AsyncAsk, user_says


def asking(client: Any, model: str) -> Ask:
    def ask(prompt: str) -> str:
        chunks = create(model=model, messages=user_says(prompt), stream=True)
        return "".join([c.choices[0].delta.content or "" for c in chunks if c.choices])

    create = client.chat.completions.create
    return ask


def asking_async(client: Any, model: str) -> AsyncAsk:
    async def ask(prompt: str) -> str:
        chunks = await create(model=model, messages=user_says(prompt), stream=True)
        return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])

    create = client.chat.completions.create
    return ask
