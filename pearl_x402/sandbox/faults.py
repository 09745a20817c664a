"""The ways in which the sandbox can be told to misbehave."""

import threading
from dataclasses import dataclass
from enum import StrEnum, auto


class Fault(StrEnum):
    # Any call that is about to be answered; a paid one once its payment has been verified.
    SERVER_ERROR = auto()
    RATE_LIMIT = auto()
    DROP = auto()
    HANG = auto()
    HOLD = auto()

    # Any streamed answer.
    CUT_STREAM = auto()
    STREAM_ERROR = auto()

    # A call with a verified payment.
    CHARGED_ERROR = auto()
    CHARGED_ERROR_NO_RECEIPT = auto()
    CHARGED_DROP = auto()
    SECOND_402 = auto()
    SETTLEMENT_PENDING = auto()
    FALSE_RECEIPT = auto()
    NEGATIVE_RECEIPT = auto()
    GARBLED_RECEIPT = auto()
    NO_RECEIPT = auto()

    # One service, before it looks at the request.
    DEAR_PRICE = auto()
    GATEWAY_DOWN = auto()
    RESEARCH_DOWN = auto()
    OUT_OF_CREDITS = auto()
    RPC_DOWN = auto()
    RPC_THROTTLED = auto()
    RPC_CAPPED_LOGS = auto()
    RPC_WRONG_CHAIN = auto()


CALL_FAULTS = (Fault.SERVER_ERROR, Fault.RATE_LIMIT, Fault.DROP, Fault.HANG, Fault.HOLD)
STREAM_FAULTS = (Fault.CUT_STREAM, Fault.STREAM_ERROR)
PAYMENT_FAULTS = (
    Fault.CHARGED_ERROR,
    Fault.CHARGED_ERROR_NO_RECEIPT,
    Fault.CHARGED_DROP,
    Fault.SECOND_402,
    Fault.SETTLEMENT_PENDING,
    Fault.FALSE_RECEIPT,
    Fault.NEGATIVE_RECEIPT,
    Fault.GARBLED_RECEIPT,
    Fault.NO_RECEIPT,
)


@dataclass
class Mishap:
    fault: Fault
    times: int | None
    seconds: float | None


class FaultQueue:
    """Faults wait in the order they were asked for, each for a request that it applies to."""

    def __init__(self) -> None:
        self._waiting: list[Mishap] = []
        self._lock = threading.Lock()

    def add(self, mishap: Mishap) -> None:
        with self._lock:
            self._waiting.append(mishap)

    def take(self, *applicable: Fault) -> Mishap | None:
        with self._lock:
            self._waiting = [mishap for mishap in self._waiting if mishap.times != 0]
            mishap = next((each for each in self._waiting if each.fault in applicable), None)
            if mishap and mishap.times is not None:
                mishap.times -= 1
            return mishap
