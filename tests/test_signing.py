"""Our signatures equal ones made with viem."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from eth_account import Account

from pearl_x402 import Payment
from pearl_x402.protocol.schemes import SCHEMES
from pearl_x402.wallet.wallet import signature_hex
from tests.seller import USDC

VECTORS = json.loads(Path(__file__).with_name("signing-vectors.json").read_text())


@pytest.mark.parametrize("vector", VECTORS["vectors"], ids=lambda vector: vector["name"])
def test_signature_equals_the_vector(vector):
    message = vector["message"]
    witness = message.get("witness", {})
    payment = Payment(
        id="pay_1",
        created_at=datetime.now(UTC),
        model="any/model",
        customer=None,
        scheme=vector["scheme"],
        network="eip155:8453",
        asset=USDC,
        payer=VECTORS["address"],
        pay_to=message.get("to") or witness["to"],
        amount=int(message.get("value") or message["permitted"]["amount"]),
        nonce=message["nonce"],
        valid_before=int(message.get("validBefore") or message["deadline"]),
    )
    scheme = SCHEMES[vector["scheme"]]
    document = scheme.document(
        payment, {"extra": {"facilitatorAddress": witness.get("facilitator")}}
    )
    if "validAfter" in message:  # we always sign 0; one vector does not
        document.message["validAfter"] = int(message["validAfter"])

    signature = signature_hex(Account.from_key(VECTORS["privateKey"]).sign_typed_data(*document))

    assert signature == vector["signature"]
    payload = scheme.payload(payment, document, signature)
    sent = payload.get("authorization") or payload["permit2Authorization"]
    assert sent == {"from": VECTORS["address"], **message}
