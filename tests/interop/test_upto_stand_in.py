"""The stand-in proxy refuses what the real one refuses, or the `upto` tests would prove less."""

import pytest
from web3.exceptions import ContractLogicError
from x402.mechanisms.evm.constants import (
    X402_UPTO_PERMIT2_PROXY_SETTLE_WITH_PERMIT_ABI as SETTLE_WITH_PERMIT_ABI,
)
from x402.mechanisms.evm.upto.client import UptoEvmScheme
from x402.schemas import PaymentRequirements

from tests.interop.chain import NETWORK, UPTO_PROXY, USDC
from tests.interop.shop import CEILING, LIFETIME, PAYEE, STRANGER, USED


@pytest.fixture
def settle(chain, account):
    """Settles a payment signed by the official client, with an allowance and a worthless permit."""
    chain.mint(account.address, 2 * CEILING)
    chain.approve_permit2(account, 2 * CEILING)
    offer = PaymentRequirements(
        scheme="upto",
        network=NETWORK,
        asset=USDC,
        amount=str(CEILING),
        pay_to=PAYEE,
        max_timeout_seconds=LIFETIME,
        extra={"facilitatorAddress": chain.admin},
    )
    payload = UptoEvmScheme(account).create_payment_payload(offer)
    signed = payload["permit2Authorization"]
    proxy = chain.web3.eth.contract(UPTO_PROXY, abi=SETTLE_WITH_PERMIT_ABI)

    def settle(amount=USED, permit_value=CEILING, facilitator=chain.admin):
        call = proxy.functions.settleWithPermit(
            (permit_value, 0, bytes(32), bytes(32), 27),
            ((USDC, CEILING), int(signed["nonce"]), int(signed["deadline"])),
            amount,
            account.address,
            (PAYEE, facilitator, int(signed["witness"]["validAfter"])),
            payload["signature"],
        )
        chain.transact(call)

    return settle


def test_a_refused_permit_is_tolerated(settle, chain):
    settle()

    assert chain.balance(PAYEE) == USED


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"facilitator": STRANGER}, "UnauthorizedFacilitator"),
        ({"amount": CEILING + 1}, "AmountExceedsPermitted"),
        ({"amount": 0}, "InvalidAmount"),
        ({"permit_value": CEILING + 1}, "Permit2612AmountMismatch"),
    ],
)
def test_other_terms_are_refused(settle, change, reason):
    with pytest.raises(ContractLogicError, match=reason):
        settle(**change)
