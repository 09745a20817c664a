"""Real tokens, from any OpenAI-compatible server."""

from collections.abc import AsyncGenerator, AsyncIterator

import httpx

from pearl_x402.errors import ConfigError
from pearl_x402.sandbox.prompt import Prompt
from pearl_x402.sandbox.replies import Piece
from pearl_x402.sandbox.web import from_json

TIMEOUT = httpx.Timeout(300, connect=10)


class UpstreamError(Exception):
    pass


class Upstream:
    def __init__(self, url: str, model: str | None, key: str | None) -> None:
        self._url = _api_root(url)
        self._model = model
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._tls = httpx.create_ssl_context()

    async def generate(self, prompt: Prompt) -> AsyncGenerator[Piece]:
        try:
            async with self._connect() as http:
                body = prompt.model_dump(exclude_unset=True, exclude={"template"}) | {
                    "model": self._model or await self._discover_model(http),
                    "stream": True,
                    "stream_options": {"include_usage": True},
                }
                async with http.stream("POST", "chat/completions", json=body) as response:
                    await _check(response)
                    async for piece in _pieces(response):
                        yield piece
        except httpx.HTTPError as error:
            raise UpstreamError(f"The upstream server failed: {error!r}") from error

    def _connect(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._url,
            headers=self._headers,
            timeout=TIMEOUT,
            verify=self._tls,
            trust_env=False,  # the upstream is usually local, where a proxy cannot reach it
        )

    async def _discover_model(self, http: httpx.AsyncClient) -> str:
        response = await http.get("models")
        await _check(response)
        match from_json(response.content):
            case {"data": [{"id": str(model)}, *_]}:
                self._model = model
                return model
        raise UpstreamError("The upstream server lists no models. Name the one to use.")


def _api_root(url: str) -> httpx.URL:
    problem = ConfigError("The upstream must be a URL like http://127.0.0.1:8080/v1.")
    try:
        root = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise problem from error
    if root.scheme not in ("http", "https") or not root.host:
        raise problem
    return root.copy_with(path="/v1") if root.path == "/" else root


async def _check(response: httpx.Response) -> None:
    if not response.is_success:
        await response.aread()
        raise UpstreamError(
            f"The upstream server answered {response.status_code}: {response.text[:300]}"
        )


async def _pieces(response: httpx.Response) -> AsyncIterator[Piece]:
    finished = False
    async for data in _data_lines(response):
        if data == b"[DONE]":
            if not finished:
                yield Piece(finish_reason="stop")
            return
        chunk = from_json(data)
        match chunk:
            case {"error": error} if error:
                raise UpstreamError(f"The upstream server failed: {error}")
            case {"choices": [{"delta": dict(delta), **choice}, *_]}:
                delta["reasoning"] = delta.get("reasoning") or delta.get("reasoning_content")
                kept = {k: delta[k] for k in ("reasoning", "content", "tool_calls") if delta.get(k)}
                if kept:
                    yield Piece(kept)
                if reason := choice.get("finish_reason"):
                    finished = True
                    yield Piece(finish_reason=str(reason))
        if isinstance(chunk, dict) and isinstance(chunk.get("usage"), dict):
            yield Piece(usage=chunk["usage"])
    if not finished:
        raise UpstreamError("The upstream server's stream ended early.")


async def _data_lines(response: httpx.Response) -> AsyncIterator[bytes]:
    # httpx's own line splitter also breaks at U+2028, which is legal inside JSON.
    unfinished = b""
    async for received in response.aiter_bytes():
        *lines, unfinished = (unfinished + received).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield line.removeprefix(b"data:").strip()
