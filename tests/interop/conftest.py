"""One chain, one facilitator and two sellers for the session; a fresh wallet for each test."""

import json
import os

import pytest
from eth_account import Account

from tests.interop import packages, shop
from tests.interop.buyer import FUNDS, Buyer
from tests.interop.chain import NETWORK, start_chain
from tests.interop.facilitator import facilitator_app
from tests.interop.fastapi_seller import seller_app
from tests.interop.servers import LOOPBACK, serve, spawn

FACILITATOR = Account.create()


def pytest_itemcollected(item):
    # One worker takes the whole folder, so the servers start once.
    item.add_marker(pytest.mark.xdist_group("interop"))


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    if reason := packages.missing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with start_chain(tmp_path_factory.mktemp("anvil") / "log") as chain:
        chain.give_gas(FACILITATOR.address)
        yield chain


@pytest.fixture(scope="session")
def facilitator_url(anvil):
    with serve(facilitator_app(FACILITATOR, anvil.url)) as url:
        yield url


@pytest.fixture(scope="session")
def fastapi_url(facilitator_url):
    with serve(seller_app(facilitator_url)) as url:
        yield url


@pytest.fixture(scope="session")
def express_url(facilitator_url, tmp_path_factory):
    settings = {
        "host": LOOPBACK,
        "facilitator": facilitator_url,
        "network": NETWORK,
        "stalls": shop.STALLS,
        "paths": shop.CHAT_PATHS,
        "events": shop.EVENTS,
    }
    command = ["node", packages.HERE / "express_seller.js", json.dumps(settings)]
    with spawn(command, tmp_path_factory.mktemp("express") / "log") as url:
        yield url


@pytest.fixture(params=["fastapi", "express"])
def seller_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def chain(anvil):
    with anvil.rolled_back(keep_nonce_of=FACILITATOR.address):
        yield anvil


@pytest.fixture
def broke_buyer(chain, seller_url, account, home):
    with Buyer(chain, seller_url, account, home) as buyer:
        yield buyer


@pytest.fixture
def buyer(broke_buyer, chain):
    """A buyer with a dollar of USDC and no ETH."""
    chain.mint(broke_buyer.address, FUNDS)
    return broke_buyer
