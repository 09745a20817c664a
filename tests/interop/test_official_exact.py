"""`exact` payments to each official seller, checked against real USDC code."""

import asyncio
from decimal import Decimal

import pytest
from x402.extensions.payment_identifier import extract_payment_identifier, is_valid_payment_id
from x402.schemas import PaymentPayload

from pearl_x402 import APIError, AsyncPearl, PaymentRejectedError, SpendLimitError
from tests.interop.buyer import FUNDS, MODEL, ask, ask_at_once
from tests.interop.chain import NETWORK, USDC
from tests.interop.relay import lose_reply, lose_request, start_relay
from tests.interop.shop import ANSWER, LIFETIME, PAYEE, PRICE, WORDS


def stream_sync(buyer):
    with buyer.client("exact").stream("hey", model=MODEL) as stream:
        return [delta.text for delta in stream], stream.reply


def stream_async(buyer):
    async def main():
        pearl = AsyncPearl(env=buyer.env("exact"))
        async with pearl, pearl.stream("hey", model=MODEL) as stream:
            return [delta.text async for delta in stream], stream.reply

    return asyncio.run(main())


@pytest.mark.parametrize("stream", [stream_sync, stream_async])
def test_a_streamed_chat_debits_the_price_once(buyer, chain, stream):
    words, reply = stream(buyer)

    payment = reply.payment
    assert (words, reply.text) == (WORDS, ANSWER)
    assert (payment.state, payment.delivered) == ("reported", True)
    assert (payment.scheme, payment.network, payment.asset) == ("exact", NETWORK, USDC)
    assert (payment.payer, payment.pay_to, payment.amount) == (buyer.address, PAYEE, PRICE)
    assert chain.transfers(buyer.address) == [(payment.transaction, PAYEE, PRICE)]
    assert (buyer.spent(), chain.balance(PAYEE)) == (PRICE, PRICE)
    [booked] = buyer.reconciled()
    assert (booked.id, booked.state, booked.usd) == (payment.id, "settled", Decimal("0.012"))


def test_a_configured_provider_is_paid_the_same_way(buyer):
    (buyer.home / "wallets.toml").write_text(f'[providers.shop]\nurl = "{buyer.seller_url}/exact"')

    reply = buyer.client("nowhere").chat("hey", model="shop/any-model")

    assert (reply.text, buyer.spent()) == (ANSWER, PRICE)


def test_a_failed_handler_charges_nothing_and_the_signature_expires(buyer, chain):
    with start_relay(buyer.seller_url) as relay, pytest.raises(APIError) as failure:
        ask(buyer.client("exact", via=relay.url, max_retries=1), "fail")

    assert failure.value.status == 500
    assert (failure.value.payment.state, failure.value.payment.delivered) == ("pending", False)
    assert (len(relay.signatures), len(set(relay.signatures))) == (2, 1)
    assert [payment.state for payment in buyer.reconciled()] == ["pending"]
    chain.travel(LIFETIME + 1)
    assert [payment.state for payment in buyer.reconciled()] == ["expired"]
    assert buyer.spent() == 0


def test_an_upfront_offer_is_paid_once(buyer):
    reply = ask(buyer.client("upfront"))

    assert (reply.text, reply.payment.state, buyer.spent()) == (ANSWER, "reported", PRICE)


def test_an_upfront_failure_is_charged_undelivered_and_not_resent(buyer):
    with start_relay(buyer.seller_url) as relay, pytest.raises(APIError) as failure:
        ask(buyer.client("upfront", via=relay.url), "fail")

    assert (failure.value.status, failure.value.payment.state) == (500, "reported")
    assert len(relay.signatures) == 1
    [payment] = buyer.reconciled()
    assert (payment.state, payment.charged, payment.delivered) == ("settled", PRICE, False)


def test_an_empty_wallet_is_told_which_address_to_fund(broke_buyer, chain):
    with pytest.raises(PaymentRejectedError, match="insufficient_balance") as refusal:
        ask(broke_buyer.client("exact"))

    assert broke_buyer.address in str(refusal.value)
    assert refusal.value.payment.state == "pending"
    chain.travel(LIFETIME + 1)
    assert [payment.state for payment in broke_buyer.reconciled()] == ["expired"]


def test_a_lost_request_is_resent_and_paid_once(buyer):
    with start_relay(buyer.seller_url, lose_request) as relay:
        reply = ask(buyer.client("exact", via=relay.url))

    assert (len(relay.signatures), len(set(relay.signatures))) == (2, 1)
    assert (reply.text, reply.payment.state, buyer.spent()) == (ANSWER, "reported", PRICE)


def test_a_lost_reply_is_never_paid_for_again(buyer):
    with (
        start_relay(buyer.seller_url, lose_reply) as relay,
        pytest.raises(PaymentRejectedError, match="probably") as refusal,
    ):
        ask(buyer.client("exact", via=relay.url))

    assert "nonce_already_used" in str(refusal.value)
    assert refusal.value.payment.state == "pending"
    assert (len(relay.signatures), len(set(relay.signatures))) == (2, 1)
    [payment] = buyer.reconciled()
    assert (payment.state, payment.charged, payment.delivered) == ("settled", PRICE, False)


def test_a_required_payment_identifier_is_supplied(buyer):
    with start_relay(buyer.seller_url) as relay:
        reply = ask(buyer.client("identified", via=relay.url))

    # Neither middleware enforces the requirement, so read the payload as a seller would.
    [payload] = relay.payloads
    assert is_valid_payment_id(extract_payment_identifier(PaymentPayload.model_validate(payload)))
    assert (reply.text, buyer.spent()) == (ANSWER, PRICE)


def ask_in_threads(buyer, calls):
    return ask_at_once([buyer.client("exact")] * calls)


def ask_in_tasks(buyer, calls):
    async def main():
        async with AsyncPearl(env=buyer.env("exact")) as pearl:
            return await asyncio.gather(*(ask(pearl) for _ in range(calls)))

    return asyncio.run(main())


@pytest.mark.parametrize("ask_together", [ask_in_threads, ask_in_tasks])
def test_concurrent_calls_each_get_their_own_receipt(buyer, ask_together):
    replies = ask_together(buyer, 10)

    assert [reply.text for reply in replies] == [ANSWER] * 10
    receipts = {reply.payment.nonce: reply.payment.transaction for reply in replies}
    assert receipts == {payment.nonce: payment.transaction for payment in buyer.reconciled()}
    assert (len(receipts), buyer.spent()) == (10, 10 * PRICE)


def test_reconcile_makes_a_mixed_run_equal_the_balance(buyer, chain):
    pearl = buyer.client("exact", max_retries=0)
    with pytest.raises(APIError):
        ask(buyer.client("upfront"), "fail")
    with pytest.raises(APIError):
        ask(pearl, "fail")
    ask(pearl)
    with pytest.raises(APIError) as failure:
        ask(pearl, "fail")
    chain.cancel_authorization(buyer.wallet, failure.value.payment.nonce)
    chain.travel(LIFETIME + 1)

    payments = buyer.reconciled()

    assert [payment.state for payment in payments] == ["settled", "expired", "settled", "canceled"]
    assert sum(payment.charged for payment in payments) == buyer.spent() == 2 * PRICE
    assert (pearl.balance().units, pearl.balance().usd) == (FUNDS - 2 * PRICE, Decimal("0.976"))


def test_a_canceled_authorization_gives_its_room_back(buyer, chain):
    pearl = buyer.client("exact", max_retries=0, max_per_day="0.02")
    with pytest.raises(APIError) as failure:
        ask(pearl, "fail")
    with pytest.raises(SpendLimitError):
        ask(pearl)

    chain.cancel_authorization(buyer.wallet, failure.value.payment.nonce)

    assert [payment.state for payment in buyer.reconciled()] == ["canceled"]
    assert (ask(pearl).text, buyer.spent()) == (ANSWER, PRICE)
