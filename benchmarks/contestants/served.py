"""The proxy and the MCP server. The CPU time that counts is theirs, not this caller's."""

import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from benchmarks.contestants.bare import chat_request, open_session, read_texts
from benchmarks.rig import services
from benchmarks.script import AsyncSession, Session

Streamer = Callable[[str], AsyncIterator[str]]


@asynccontextmanager
async def through_proxy(model: str) -> AsyncIterator[tuple[Streamer, Callable[[], float]]]:
    """A function that streams a prompt's answer, and the proxy's CPU clock."""

    async def stream(prompt: str) -> AsyncIterator[str]:
        request = chat_request(model, prompt)
        async with session.post(f"{url}/v1/chat/completions", json=request) as response:
            async for text in read_texts(response):
                yield text

    token = {"Authorization": f"Bearer {os.environ['PEARL_PROXY_TOKEN']}"}
    with services.proxy(os.environ) as (process, url):
        async with open_session(token) as session:
            yield stream, partial(services.cpu_seconds_of, process)


@asynccontextmanager
async def proxy(model: str) -> AsyncSession:
    async def ask(prompt: str) -> str:
        return "".join([text async for text in stream(prompt)])

    async with through_proxy(model) as (stream, ask.cpu_seconds):
        yield ask


@contextmanager
def mcp(model: str) -> Session:
    def ask(prompt: str) -> str:
        arguments = {"prompt": prompt, "model": model}
        result = services.call_mcp(process, "tools/call", name="chat", arguments=arguments)
        return json.loads(result["content"][0]["text"])["text"]

    with services.mcp_server(os.environ) as process:
        ask.cpu_seconds = partial(services.cpu_seconds_of, process)
        yield ask
