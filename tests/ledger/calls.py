"""Short ways to pay, and to fail to."""

from contextlib import suppress

import pytest

from pearl_x402 import SpendLimitError
from tests.seller import PAID

PRICE = 12_000


def pay(pearl, model=PAID, **options):
    return pearl.chat("hey", model=model, **options).payment


def failure(kind, pearl, **options):
    with pytest.raises(kind) as caught:
        pay(pearl, **options)
    return caught.value


def refusal(pearl, **options):
    error = failure(SpendLimitError, pearl, **options)
    assert error.payment is None
    return error


def pay_until_refused(pearl, **options):
    """How many calls were paid for."""
    paid = 0
    with suppress(SpendLimitError):
        while paid < 100:
            pay(pearl, **options)
            paid += 1
    return paid


def dollars(calls):
    return str(calls * PRICE / 1_000_000)
