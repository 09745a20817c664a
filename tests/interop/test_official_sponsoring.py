"""`upto` from a wallet with no ETH: an EIP-2612 permit rides along with the payment."""

import pytest

from pearl_x402 import APIError
from tests.interop.buyer import FUNDS, ask, ask_at_once
from tests.interop.chain import PERMIT2, UPTO_PROXY
from tests.interop.relay import start_relay
from tests.interop.shop import ANSWER, CEILING, USED


def permit_in(payload):
    return payload["extensions"]["eip2612GasSponsoring"]["info"]


def test_a_wallet_without_eth_pays_only_what_it_used(buyer, chain):
    reply = ask(buyer.client("sponsored"))

    assert (reply.text, reply.payment.scheme) == (ANSWER, "upto")
    assert (buyer.spent(), buyer.allowance()) == (USED, CEILING - USED)
    assert chain.web3.eth.get_transaction_count(buyer.address) == 0
    assert [payment.charged for payment in buyer.reconciled()] == [USED]


def test_each_call_in_a_row_gets_a_fresh_permit(buyer):
    pearl = buyer.client("sponsored")

    schemes = [ask(pearl).payment.scheme for _ in range(3)]

    assert (schemes, buyer.spent()) == (["upto"] * 3, 3 * USED)


@pytest.mark.parametrize("clients", [1, 2])
def test_concurrent_calls_do_not_fail_over_the_permit_nonce(buyer, clients):
    pearls = [buyer.client("sponsored") for _ in range(clients)]

    # Using the whole ceiling leaves no allowance that could hide a stale permit.
    replies = ask_at_once(pearls * (8 // clients), CEILING)

    assert [reply.text for reply in replies] == [ANSWER] * 8
    assert "upto" in {reply.payment.scheme for reply in replies}
    assert [payment.state for payment in buyer.reconciled()] == ["settled"] * 8


def test_concurrent_calls_take_turns_when_upto_is_the_only_offer(buyer):
    replies = ask_at_once([buyer.client("sponsored-only")] * 3, CEILING)

    assert ([reply.text for reply in replies], buyer.spent()) == ([ANSWER] * 3, 3 * CEILING)


def test_a_call_that_overtakes_a_permit_does_not_spoil_it(buyer):
    overtakers = []

    def let_another_call_pass(forward):
        overtakers.append(ask(buyer.client("sponsored"), CEILING))
        return forward()

    with start_relay(buyer.seller_url, let_another_call_pass) as relay:
        held = ask(buyer.client("sponsored", via=relay.url), CEILING)

    assert [reply.text for reply in (held, *overtakers)] == [ANSWER] * 2
    assert held.payment.scheme == "upto"
    assert [payment.state for payment in buyer.reconciled()] == ["settled"] * 2


def test_an_unspent_permit_does_not_block_the_next_call(buyer):
    pearl = buyer.client("sponsored", max_retries=0)
    with pytest.raises(APIError):
        ask(pearl, "fail")

    assert ask(pearl).text == ANSWER
    assert [payment.state for payment in buyer.reconciled()] == ["pending", "settled"]


def test_a_permit_never_shrinks_a_standing_allowance(buyer, chain):
    chain.approve_permit2(buyer.wallet, FUNDS)

    with start_relay(buyer.seller_url) as relay:
        ask(buyer.client("sponsored", via=relay.url))

    assert "signature" not in permit_in(relay.payloads[0])
    assert (buyer.spent(), buyer.allowance()) == (USED, FUNDS - USED)


def test_a_busy_allowance_is_not_shrunk_either(buyer, chain):
    standing = 3 * CEILING
    chain.approve_permit2(buyer.wallet, standing)

    replies = ask_at_once([buyer.client("sponsored")] * 6)

    drawn = USED * sum(reply.payment.scheme == "upto" for reply in replies)
    assert drawn > 0
    assert buyer.allowance() == standing - drawn


def test_addresses_supplied_by_the_seller_are_ignored(buyer):
    with start_relay(buyer.seller_url) as relay:
        ask(buyer.client("misleading", via=relay.url))

    [payload] = relay.payloads
    assert payload["payload"]["permit2Authorization"]["spender"] == UPTO_PROXY
    assert permit_in(payload)["spender"] == PERMIT2
    assert buyer.spent() == USED
