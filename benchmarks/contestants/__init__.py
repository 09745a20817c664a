"""Ways to make a call, named `module:function`.

Each is a context manager, sync or async, that takes a model and yields `ask(prompt) -> text`.
"""

import os
from importlib import import_module
from typing import Any

SELLER_URL = os.environ["PEARL_GATEWAY_URL"]
KEY = os.environ["PEARL_WALLET_KEY"]
# For the peers' pools: no call waits, and httpcore has few idle connections to scan.
MOST_CONNECTIONS, MOST_IDLE = 1000, 20


def connect(contestant: str, model: str) -> Any:
    module, function = contestant.split(":")
    return getattr(import_module(f"{__name__}.{module}"), function)(model)
