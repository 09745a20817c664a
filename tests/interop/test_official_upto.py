"""`upto` payments to each official seller on a standing allowance, with real Permit2 code."""

from decimal import Decimal

import pytest

from pearl_x402 import APIError, NoAcceptableOfferError, PaymentRejectedError, SpendLimitError
from tests.interop.buyer import FUNDS, ask, ask_at_once
from tests.interop.relay import lose_reply, start_relay
from tests.interop.shop import ANSWER, CEILING, LIFETIME, PAYEE, PRICE, USED

DOLLAR = Decimal(10**6)


@pytest.fixture
def approver(buyer, chain):
    """A buyer who lets Permit2 spend the whole wallet."""
    chain.approve_permit2(buyer.wallet, FUNDS)
    return buyer


def test_wallet_and_ledger_both_end_at_what_was_used(approver, chain):
    reply = ask(approver.client("upto"), 1_234)

    signed = reply.payment
    assert (reply.text, signed.scheme, signed.state) == (ANSWER, "upto", "reported")
    assert (signed.amount, signed.charged) == (10_000, None)
    assert chain.transfers(approver.address) == [(signed.transaction, PAYEE, 1_234)]
    [booked] = approver.reconciled()
    assert (booked.amount, booked.charged, booked.saved) == (10_000, 1_234, 8_766)
    assert (booked.usd, approver.spent()) == (Decimal("0.001234"), 1_234)


@pytest.mark.parametrize(
    ("stall", "allowance", "scheme", "spent"),
    [
        pytest.param("upto-level", FUNDS, "upto", USED, id="same price"),
        pytest.param("upto-dearer", FUNDS, "exact", PRICE, id="dearer ceiling"),
        pytest.param("upto", CEILING, "upto", USED, id="allowance just enough"),
        pytest.param("upto", CEILING - 1, "exact", PRICE, id="allowance one short"),
        pytest.param("upto", 0, "exact", PRICE, id="no allowance"),
    ],
)
def test_upto_is_chosen_when_usable_and_no_dearer(buyer, chain, stall, allowance, scheme, spent):
    chain.approve_permit2(buyer.wallet, allowance)

    reply = ask(buyer.client(stall))

    assert (reply.text, reply.payment.scheme, buyer.spent()) == (ANSWER, scheme, spent)


def test_exact_is_chosen_when_the_rpc_is_down(approver, dead_url):
    reply = ask(approver.client("sponsored", rpc_url=dead_url))

    assert (reply.text, reply.payment.scheme, approver.spent()) == (ANSWER, "exact", PRICE)


def test_an_unusable_upto_offer_alone_signs_nothing(buyer):
    pearl = buyer.client("upto-only")

    with pytest.raises(NoAcceptableOfferError, match="wallet approve") as refusal:
        ask(pearl)

    assert (refusal.value.payment, list(pearl.payments())) == (None, [])


def test_calls_in_a_row_draw_on_an_allowance_while_it_covers_the_ceiling(buyer, chain):
    chain.approve_permit2(buyer.wallet, CEILING + 2 * USED)
    pearl = buyer.client("upto")

    schemes = [ask(pearl).payment.scheme for _ in range(4)]

    assert schemes == ["upto", "upto", "upto", "exact"]


def test_concurrent_calls_do_not_overdraw_a_small_allowance(buyer, chain):
    chain.approve_permit2(buyer.wallet, 2 * CEILING)

    replies = ask_at_once([buyer.client("upto")] * 6, CEILING)

    assert [reply.text for reply in replies] == [ANSWER] * 6
    assert [payment.state for payment in buyer.reconciled()] == ["settled"] * 6


def test_the_ceiling_counts_against_limits_until_reconciled(approver, dead_url):
    ask(approver.client("upto"))
    # With no RPC, this client cannot reconcile by itself to make room.
    limited = approver.client("exact", rpc_url=dead_url, max_per_day=(USED + PRICE) / DOLLAR)
    with pytest.raises(SpendLimitError):
        ask(limited)

    approver.reconciled()

    assert (ask(limited).text, approver.spent()) == (ANSWER, USED + PRICE)


def test_a_limit_looks_at_the_chain_before_refusing_over_a_ceiling(approver):
    pearl = approver.client("upto-only", max_per_day=(USED + CEILING) / DOLLAR)

    assert [ask(pearl).text, ask(pearl).text] == [ANSWER] * 2
    with pytest.raises(SpendLimitError):
        ask(pearl)
    assert approver.spent() == 2 * USED


def test_zero_usage_ends_expired(approver, chain):
    reply = ask(approver.client("upto"), 0)

    assert (reply.text, reply.payment.scheme) == (ANSWER, "upto")
    [spendable] = approver.reconciled()
    assert spendable.state in ("pending", "reported")
    chain.travel(LIFETIME + 2)
    [payment] = approver.reconciled()
    assert (payment.state, payment.delivered, approver.spent()) == ("expired", True, 0)


def test_an_invalidated_nonce_ends_canceled(approver, chain):
    pearl = approver.client("upto", max_retries=0)
    with pytest.raises(APIError) as failure:
        ask(pearl, "fail")
    ask(pearl)  # A transfer to the same payee, which the canceled payment must not claim.

    chain.invalidate_permit2_nonce(approver.wallet, int(failure.value.payment.nonce))

    assert [payment.state for payment in approver.reconciled()] == ["canceled", "settled"]


def test_invalidating_a_used_nonce_cancels_nothing(approver, chain):
    signed = ask(approver.client("upto")).payment

    chain.invalidate_permit2_nonce(approver.wallet, int(signed.nonce))

    [payment] = approver.reconciled()
    assert (payment.state, payment.charged) == ("settled", USED)


def test_payments_to_one_payee_are_each_matched_to_their_own_transfer(approver):
    usages = [700, 9_999, 700, 1]
    signed = [ask(approver.client("upto"), used).payment for used in usages]

    booked = approver.reconciled()

    assert [payment.charged for payment in booked] == usages
    assert [payment.transaction for payment in booked] == [p.transaction for p in signed]


def test_payments_without_receipts_are_matched_too(approver):
    def lose_the_reply_to(used):
        with (
            start_relay(approver.seller_url, lose_reply) as relay,
            pytest.raises(PaymentRejectedError),
        ):
            ask(approver.client("upto", via=relay.url), used)

    lose_the_reply_to(4_000)
    ask(approver.client("upto"), 0)
    lose_the_reply_to(300)
    ask(approver.client("upto"), 20)

    assert [payment.charged for payment in approver.reconciled()] == [4_000, None, 300, 20]
