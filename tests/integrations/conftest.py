import os
import subprocess
from contextlib import ExitStack, contextmanager

import openai
import pytest

from pearl_x402 import Pearl
from tests.clients import COMMAND

TOKEN = "the-proxy-token"


@contextmanager
def running_proxy(env):
    """The process, with its base URL as `.url`."""
    environment = os.environ | {"PEARL_PROXY_TOKEN": TOKEN} | env
    command = [*COMMAND, "serve", "--port", "0"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            greeting = [proxy.stderr.readline() for _ in range(3)]
            proxy.url = greeting[1].strip().removeprefix("export OPENAI_BASE_URL=")
            yield proxy
        finally:
            proxy.terminate()
        assert "Traceback" not in proxy.stderr.read()


@pytest.fixture
def proxy(env):
    with running_proxy(env | {"PEARL_MAX_RETRIES": "0"}) as process:
        yield process


@pytest.fixture(params=["in process", "proxy"])
def open_sdk(request):
    """Makes openai clients with the SDK's default retries, by each way in."""
    with ExitStack() as stack:

        def open_sdk(env):
            env = env | {"PEARL_MAX_RETRIES": "0"}
            if request.param == "in process":
                return stack.enter_context(Pearl(env=env)).openai()
            url = stack.enter_context(running_proxy(env)).url
            return stack.enter_context(openai.OpenAI(base_url=url, api_key=TOKEN))

        yield open_sdk
