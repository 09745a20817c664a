"""The openai SDK over the official x402 transport, which is async only."""

from contextlib import asynccontextmanager, contextmanager
from typing import Any

from openai import AsyncOpenAI, OpenAI

from benchmarks.contestants import KEY, MOST_CONNECTIONS, MOST_IDLE, SELLER_URL
from benchmarks.contestants.chunks import asking, asking_async
from benchmarks.script import FREE, AsyncSession, Session

_OPTIONS = {"base_url": f"{SELLER_URL}/v1", "api_key": "unused"}


@contextmanager
def stream(model: str) -> Session:
    """Free models only."""
    with OpenAI(**_OPTIONS) as client:
        yield asking(client, model)


@asynccontextmanager
async def async_stream(model: str) -> AsyncSession:
    # Someone who calls a free model would not load x402 at all.
    http_client = None if model == FREE else _paying_client()
    async with AsyncOpenAI(**_OPTIONS, http_client=http_client) as client:
        yield asking_async(client, model)


def _paying_client() -> Any:
    import httpx
    from eth_account import Account
    from x402 import x402Client
    from x402.http.clients import x402_httpx_transport
    from x402.mechanisms.evm.exact import ExactEvmScheme

    payer = x402Client()
    payer.register("eip155:*", ExactEvmScheme(signer=Account.from_key(KEY)))
    limits = httpx.Limits(max_connections=MOST_CONNECTIONS, max_keepalive_connections=MOST_IDLE)
    transport = x402_httpx_transport(payer, httpx.AsyncHTTPTransport(limits=limits))
    return httpx.AsyncClient(transport=transport, timeout=600)
