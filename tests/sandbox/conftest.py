import httpx
import pytest

from pearl_x402.sandbox import Sandbox

from .buyer import Buyer


@pytest.fixture(scope="package")
def running():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def http():
    with httpx.Client(trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def sandbox(running):
    running.reset()
    return running


@pytest.fixture
def buyer(sandbox, http):
    return Buyer(sandbox, http)
