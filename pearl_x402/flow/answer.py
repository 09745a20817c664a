"""A reply on its way in, and the payment that it belongs to."""

from collections.abc import Iterator

import httpx

from pearl_x402.chat.reader import ReplyReader
from pearl_x402.chat.reply import Delta, Reply
from pearl_x402.errors import IncompleteStreamError
from pearl_x402.flow.purchase import Purchase
from pearl_x402.flow.refusals import request_id
from pearl_x402.flow.steps import Flow, Wait
from pearl_x402.ledger.updates import Outcome
from pearl_x402.payment import Payment
from pearl_x402.text import one_line, sentence


class Answer:
    def __init__(
        self, model: str, response: httpx.Response, purchase: Purchase | None, patience: float
    ) -> None:
        self.model = model
        self.response = response
        self.reader = ReplyReader(patience)
        self.unread: Iterator[Delta] = iter(())  # parsed, but not yet taken by the caller
        self._purchase = purchase

    @property
    def payment(self) -> Payment | None:
        return self._purchase.payment if self._purchase else None

    def reply(self) -> Reply:
        """What has come so far."""
        return self.reader.reply(self.model, self.payment)

    def finish(self) -> Flow[Reply]:
        """Once the reader is done: record the outcome, then return the reply or raise."""
        reader = self.reader
        if self._purchase:
            outcome = Outcome.PARTIAL if reader.failure else Outcome.DELIVERED
            yield from Wait(self._purchase.end(outcome if reader.has_output else Outcome.NOTHING))
        if not reader.failure:
            return self.reply()
        error = IncompleteStreamError(
            sentence(f"The reply from {self.model} broke off: {one_line(reader.failure)}"),
            "What arrived is in this error's `partial`." if reader.has_output else "",
            payment=self.payment,
        )
        error.partial = self.reply()
        error.request_id = request_id(self.response, reader.last_chunk)
        raise error

    def abandon(self, interruption: BaseException | None = None) -> None:
        """The caller has left. Changes no record after `finish`."""
        if self._purchase:
            self._purchase.abandon(interruption)
