"""The paid exchange: unpaid request, challenge, record, sign, resend, receipt.

Every way into the library pays through `Checkout.fetch`, and nothing else signs.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import httpx

from pearl_x402.account import Account
from pearl_x402.config.values import is_private_channel
from pearl_x402.errors import (
    NOTHING_SIGNED,
    ConfigError,
    PaymentDeclinedError,
    PaymentRejectedError,
    PearlError,
)
from pearl_x402.flow import refusals
from pearl_x402.flow.purchase import Purchase, release
from pearl_x402.flow.sending import read_error_body, send
from pearl_x402.flow.steps import Call, Flow, Wait
from pearl_x402.flow.terms import Terms
from pearl_x402.ledger import claims
from pearl_x402.ledger.claims import AllowanceTaken, Claim, Funding
from pearl_x402.ledger.ledger import Work
from pearl_x402.ledger.limits import BudgetExhausted, budgets_for
from pearl_x402.ledger.updates import Outcome
from pearl_x402.money import format_usd
from pearl_x402.payment import Payment
from pearl_x402.protocol.challenge import GAS_SPONSORING, Challenge, find_challenge
from pearl_x402.protocol.offers import Offer, acceptable_offers, no_offer
from pearl_x402.protocol.schemes import SCHEMES, TypedData, permit_document, permit_info
from pearl_x402.text import one_line
from pearl_x402.wallet.wallet import is_local, signature_hex

T = TypeVar("T")
Approve = Callable[[Offer], bool | Awaitable[bool]]


@dataclass(frozen=True, slots=True, repr=False)
class Order:
    request: httpx.Request
    model: str
    terms: Terms
    retries: int  # of the unpaid request


class Checkout:
    def __init__(self, account: Account, approve: Approve | None) -> None:
        self._account = account
        self._settings = account.settings
        self._ledger = account.ledger
        self._wallet = account.wallet
        self._approve = approve

    def fetch(self, order: Order) -> Flow[tuple[httpx.Response, Purchase | None]]:
        """The seller's response, paid for if need be. The caller must end the purchase."""
        response = yield from send(order.request, order.retries)
        if response.status_code != 402:
            return response, None
        challenge = yield from read_challenge(order.request, response)
        try:
            payment, offer, funding = yield from self._record_best_offer(challenge, order)
        except PearlError as error:
            error.money = NOTHING_SIGNED
            raise
        purchase = Purchase(self._ledger, payment)
        try:
            header = yield from self._payment_header(challenge, offer, payment, funding)
            return (yield from self._resend(order.request, header, purchase)), purchase
        except PearlError as error:
            broke = isinstance(error, PaymentRejectedError) and error.out_of_funds
            yield from purchase.fail(error, Outcome.EXCUSED if broke else Outcome.NOTHING)
            raise
        except BaseException as interruption:
            purchase.abandon(interruption)
            raise

    def _record_best_offer(
        self, challenge: Challenge, order: Order
    ) -> Flow[tuple[Payment, Offer, Funding | None]]:
        offers = acceptable_offers(challenge, order.model, self._settings)
        if not self._wallet.exists:
            raise self._wallet.missing(f"{order.model} costs {format_usd(offers[0].amount)}")
        if not is_private_channel(str(order.request.url)):
            raise ConfigError(
                f"{order.request.url.host} asks for payment over plain HTTP.",
                "Whoever sees a signature can spend it: use an https:// URL.",
            )
        payer = self._wallet.known_address or (yield from Call(self._wallet.address))
        unusable = []
        for offer in offers:
            order.terms.check_cost(offer)
            funding = yield from self._funding(challenge, offer)
            if isinstance(funding, str):
                unusable.append(f"{offer.scheme}: {funding}")
                continue
            customer, nonce = order.terms.customer, SCHEMES[offer.scheme].new_nonce()
            budgets = budgets_for(self._settings, payer, customer)
            claim = Claim(offer, payer, nonce, customer, budgets, order.terms.once, funding)
            try:
                return (yield from self._record(claim)), offer, funding
            except AllowanceTaken as taken:
                unusable.append(f"{offer.scheme}: {taken.cause}")
        raise no_offer(order.model, unusable)

    def _funding(self, challenge: Challenge, offer: Offer) -> Flow[Funding | str | None]:
        if not SCHEMES[offer.scheme].draws_on_allowance:
            return None
        sponsored = challenge.advertises(GAS_SPONSORING)
        return (yield from Call(partial(self._account.funding, offer.amount, sponsored)))

    def _record(self, claim: Claim) -> Flow[Payment]:
        if self._approve or not self._wallet.signer:
            # Nobody is asked for a yes or a password over a payment that a limit would refuse.
            yield from self._within_limits(partial(claims.check, claim=claim))
            if self._approve and not (yield from Call(partial(self._approve, claim.offer))):
                price = format_usd(claim.offer.amount)
                raise PaymentDeclinedError(f"{price} for {claim.offer.model} was not approved.")
            if not self._wallet.signer:
                yield from Call(self._wallet.unlock)
        try:
            return (yield from self._within_limits(partial(claims.record, claim=claim)))
        except PearlError:
            raise
        except BaseException:
            release(self._ledger, claim.id)  # the commit goes through without its caller
            raise

    def _within_limits(self, work: Work[T]) -> Flow[T]:
        try:
            return (yield from Wait(self._ledger.write(work)))
        except BudgetExhausted:
            pass
        yield from Call(self._account.try_to_free_room)
        return (yield from Wait(self._ledger.write(work)))

    def _payment_header(
        self, challenge: Challenge, offer: Offer, payment: Payment, funding: Funding | None
    ) -> Flow[tuple[str, str]]:
        scheme = SCHEMES[offer.scheme]
        document = scheme.document(payment, offer.raw)
        payload = scheme.payload(payment, document, (yield from self._sign(document)))
        permit = None
        if funding and funding.permit_nonce is not None:
            document = permit_document(payment, funding.permit_nonce)
            permit = permit_info(payment, document, (yield from self._sign(document)))
        return challenge.answer(offer.raw, payload, payment.id, permit)

    def _sign(self, document: TypedData) -> Flow[str]:
        signer = self._wallet.unlock()
        sign = partial(signer.sign_typed_data, *document)
        try:
            return signature_hex(sign() if is_local(signer) else (yield from Call(sign)))
        except Exception as error:
            raise ConfigError(f"The wallet did not sign: {one_line(error)}.") from error

    def _resend(
        self, unpaid: httpx.Request, header: tuple[str, str], purchase: Purchase
    ) -> Flow[httpx.Response]:
        request = httpx.Request(
            unpaid.method, unpaid.url, stream=unpaid.stream, extensions=unpaid.extensions
        )
        request.headers = unpaid.headers.copy()
        request.headers[header[0]] = header[1]
        response = yield from send(request, self._settings.max_retries, purchase)
        if response.status_code == 402:
            body = yield from read_error_body(response)
            resent = purchase.times_sent > 1
            raise refusals.rejection(purchase.payment, response, body, resent=resent)
        if response.has_redirect_location:
            raise refusals.redirected(unpaid.url.host, response)
        return response


def read_challenge(request: httpx.Request, response: httpx.Response) -> Flow[Challenge]:
    body = yield from read_error_body(response)
    if challenge := find_challenge(response.headers, body):
        return challenge
    raise refusals.not_a_challenge(request.url.host, response, body)
