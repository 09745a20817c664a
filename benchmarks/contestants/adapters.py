"""The clients that `openai()` and `http_client()` return."""

from contextlib import asynccontextmanager, contextmanager

import pearl_x402
from benchmarks.contestants import SELLER_URL
from benchmarks.contestants.bare import CHAT_URL, chat_request, texts_in
from benchmarks.contestants.chunks import asking, asking_async
from benchmarks.script import AsyncSession, Session

_ORIGIN = SELLER_URL.rpartition("/")[0]


@contextmanager
def openai(model: str) -> Session:
    with pearl_x402.Pearl() as pearl, pearl.openai() as client:
        yield asking(client, model)


@asynccontextmanager
async def async_openai(model: str) -> AsyncSession:
    async with pearl_x402.AsyncPearl() as pearl, pearl.openai() as client:
        yield asking_async(client, model)


@contextmanager
def http_client(model: str) -> Session:
    def ask(prompt: str) -> str:
        return "".join(texts_in(client.post(CHAT_URL, json=chat_request(model, prompt)).content))

    with pearl_x402.Pearl() as pearl, pearl.http_client(_ORIGIN) as client:
        yield ask


@asynccontextmanager
async def async_http_client(model: str) -> AsyncSession:
    async def ask(prompt: str) -> str:
        response = await client.post(CHAT_URL, json=chat_request(model, prompt))
        return "".join(texts_in(response.content))

    async with pearl_x402.AsyncPearl() as pearl, pearl.http_client(_ORIGIN) as client:
        yield ask
