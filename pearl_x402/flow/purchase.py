"""One authorization, from its record to its outcome."""

import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import httpx

from pearl_x402.errors import PearlError
from pearl_x402.flow.steps import Flow, Wait
from pearl_x402.ledger.ledger import Ledger
from pearl_x402.ledger.updates import Outcome, note_outcome, note_receipt, resolve
from pearl_x402.payment import Payment, State, Verdict
from pearl_x402.protocol.receipt import receipt_header, with_receipt


class Purchase:
    def __init__(self, ledger: Ledger, payment: Payment) -> None:
        self.payment = payment
        self.times_sent = 0
        self._ledger = ledger
        self._has_receipt = False
        self._ended: Future[None] | None = None

    def sending(self) -> None:
        self.times_sent += 1

    def never_sent(self) -> None:
        self.times_sent -= 1

    def answered(self, response: httpx.Response) -> None:
        if header := receipt_header(response.headers):
            self._has_receipt = True
            self.payment = with_receipt(self.payment, header)
            if self.payment.settlement is not None:
                # Not urgent: after a short reply it shares a commit with the outcome.
                self._ledger.note(partial(note_receipt, payment=self.payment), urgent=False)

    def may_resend(self, after_seconds: float) -> bool:
        return not self._has_receipt and time.time() + after_seconds < self.payment.valid_before

    def end(self, outcome: Outcome) -> Future[None]:
        """Only the first outcome counts. It needs no waiting for, so cancelled callers can end."""
        if self._ended is None:
            if not self.times_sent:
                self._ended = release(self._ledger, self.payment.id)
                return self._ended
            if outcome is Outcome.DELIVERED:
                self.payment = replace(self.payment, delivered=True)
            work = partial(note_outcome, payment=self.payment, outcome=outcome)
            self._ended = self._ledger.note(work)
        return self._ended

    def abandon(self, interruption: BaseException | None) -> None:
        """Ctrl-C and cancellation carry the payment too, as errors do."""
        self.end(Outcome.EXCUSED)
        if self.times_sent and interruption and not isinstance(interruption, Exception):
            vars(interruption)["payment"] = self.payment

    def fail(self, error: PearlError, outcome: Outcome = Outcome.NOTHING) -> Flow[None]:
        """Record the failure, and put the payment on the error if its signature left."""
        if self.times_sent:
            error.payment = self.payment
        else:
            error.money = "No signature left this process, so nothing was paid."
        yield from Wait(self.end(outcome))


def release(ledger: Ledger, payment_id: str) -> Future[None]:
    """For a payment whose signature is known never to have left."""
    return ledger.note(partial(resolve, verdict=Verdict(payment_id, State.RELEASED)))
