"""The Permit2 allowance, set by real transactions against real USDC code."""

import os
import subprocess
import sys

import pytest

from pearl_x402 import ChainError, InvalidRequestError
from tests.clients import COMMAND, run_command
from tests.interop.buyer import ask
from tests.interop.shop import USED

TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def seller_url(fastapi_url):
    """Approving involves no seller, so one of them is enough."""
    return fastapi_url


@pytest.fixture
def holder(buyer, chain):
    """A buyer who also holds ETH."""
    chain.give_gas(buyer.address)
    return buyer


def run_at_terminal(env, *arguments, typed):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(typed)
        command = [sys.executable, "-c", TAKE_TERMINAL, *COMMAND, *arguments]
        return subprocess.run(command, env=os.environ | env, stdin=stdin, timeout=120).returncode


def test_an_allowance_is_bounded_drawn_on_and_revocable(holder):
    pearl = holder.client("upto")

    pearl.approve_permit2("5")
    assert holder.allowance() == 5_000_000
    assert ask(pearl).payment.scheme == "upto"
    assert pearl.balance().allowance == holder.allowance() == 5_000_000 - USED

    pearl.approve_permit2(0)
    assert pearl.balance().allowance == holder.allowance() == 0
    assert ask(pearl).payment.scheme == "exact"


def test_the_command_sets_and_revokes(holder):
    for dollars, units in [("2.50", 2_500_000), ("0", 0)]:
        done = run_command(holder.env("upto"), "wallet", "approve", dollars, "--yes")

        assert (done.returncode, holder.allowance()) == (0, units), done.stderr


@pytest.mark.parametrize(("typed", "status", "units"), [(b"y\n", 0, 5_000_000), (b"\n", 3, 0)])
def test_the_command_asks_first(holder, typed, status, units):
    returncode = run_at_terminal(holder.env("upto"), "wallet", "approve", "5", typed=typed)

    assert (returncode, holder.allowance()) == (status, units)


@pytest.mark.parametrize("dollars", ["unlimited", "inf", "-1", "1e70"])
def test_an_unbounded_allowance_is_refused(holder, chain, dollars):
    with pytest.raises(InvalidRequestError, match="allowance"):
        holder.client("upto").approve_permit2(dollars)

    assert chain.web3.eth.get_transaction_count(holder.address) == 0


def test_a_wallet_without_eth_is_told_so(buyer):
    with pytest.raises(ChainError, match=f"{buyer.address} has no ETH"):
        buyer.client("upto").approve_permit2("5")


def test_no_allowance_is_set_that_a_live_permit_could_shrink(holder):
    pearl = holder.client("sponsored")
    ask(pearl, 0)  # Nothing is settled, so the seller keeps a permit it could still submit.

    with pytest.raises(InvalidRequestError, match="permit"):
        pearl.approve_permit2("5")

    assert holder.allowance() == 0


def test_a_used_permit_is_no_obstacle(holder):
    pearl = holder.client("sponsored")
    ask(pearl)

    pearl.approve_permit2("5")

    assert holder.allowance() == 5_000_000
