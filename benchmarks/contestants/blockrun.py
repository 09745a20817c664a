"""blockrun-llm's own clients."""

from contextlib import asynccontextmanager, contextmanager

import blockrun_llm

from benchmarks.contestants import KEY, MOST_CONNECTIONS, MOST_IDLE, SELLER_URL
from benchmarks.script import AsyncSession, Session, user_says


@contextmanager
def stream(model: str) -> Session:
    def ask(prompt: str) -> str:
        chunks = client.chat_completion_stream(model, user_says(prompt))
        return "".join([chunk.choices[0].delta.content or "" for chunk in chunks])

    with blockrun_llm.LLMClient(private_key=KEY, api_url=SELLER_URL) as client:
        yield ask


@asynccontextmanager
async def async_stream(model: str) -> AsyncSession:
    async def ask(prompt: str) -> str:
        chunks = client.chat_completion_stream(model, user_says(prompt))
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    async with blockrun_llm.AsyncLLMClient(private_key=KEY, api_url=SELLER_URL) as client:
        # It has no setting for this, and its own cap of 200 would cost it CPU on wide workloads.
        pool = client._client._transport._pool
        pool._max_connections, pool._max_keepalive_connections = MOST_CONNECTIONS, MOST_IDLE
        yield ask
