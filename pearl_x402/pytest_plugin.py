"""The `pearl_sandbox` fixture. pytest loads this in every run, so it imports nothing heavy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pearl_x402.sandbox import Sandbox


@pytest.fixture(scope="session")
def _running_pearl_sandbox() -> Iterator["Sandbox"]:
    from pearl_x402.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def pearl_sandbox(_running_pearl_sandbox: "Sandbox") -> "Sandbox":
    """A local seller and chain, with a funded wallet, an empty ledger and no faults."""
    _running_pearl_sandbox.start().reset()  # start() matters if the last test closed it
    return _running_pearl_sandbox
