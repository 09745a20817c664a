"""Our own command line, and the two commands that keep running."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.rig.control import fetch
from benchmarks.script import Invalid, check

COMMAND = str(Path(sys.executable).with_name("pearl-x402"))
_START_SECONDS = 30


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def cpu_seconds_of(process: subprocess.Popen[Any]) -> float:
    return time.clock_gettime(~process.pid << 3 | 2)  # the clock that clock_getcpuclockid names


@contextmanager
def proxy(env: Mapping[str, str]) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """The process and its URL, once it answers."""
    port = free_port()
    with _running(["serve", "--port", str(port)], env) as process:
        _wait_for_health(url := f"http://127.0.0.1:{port}")
        yield process, url


@contextmanager
def mcp_server(env: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    """The process, once it has shaken hands."""
    with _running(["mcp"], env) as process:
        client = {"clientInfo": {"name": "benchmarks", "version": "1"}, "capabilities": {}}
        call_mcp(process, "initialize", protocolVersion="2025-06-18", **client)
        _send(process, method="notifications/initialized")
        yield process


def call_mcp(process: subprocess.Popen[str], method: str, **params: Any) -> Any:
    _send(process, id=time.monotonic_ns(), method=method, params=params)
    response = json.loads(process.stdout.readline())
    check("MCP error", response.get("error"), None)
    return response["result"]


def _send(process: subprocess.Popen[str], **message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)


@contextmanager
def _running(arguments: list[str], env: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    command = [COMMAND, *arguments]
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _wait_for_health(url: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            return check("health", fetch(f"{url}/health"), {"status": "ok"})
        time.sleep(0.005)
    raise Invalid("The proxy did not start.")
