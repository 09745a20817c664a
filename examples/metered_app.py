"""Bill each customer for their own calls, and prove the total against the chain."""

from datetime import UTC, datetime
from uuid import uuid4

from pearl_x402 import Pearl

ORDERS = [
    (uuid4().hex, "acme", "Name a colour."),
    (uuid4().hex, "acme", "Name a river."),
    (uuid4().hex, "globex", "Name a bird."),
]

with Pearl() as pearl:
    opened_at, opening = datetime.now(UTC), pearl.balance()
    for order_id, customer, prompt in ORDERS:
        # Should an order be delivered to us twice, its key stops a second purchase.
        pearl.chat(
            prompt, model="surplus/zai-org/glm-4.5", customer=customer, idempotency_key=order_id
        )

    pearl.reconcile()
    bill = pearl.spend(by="customer", since=opened_at)
    for row in bill.rows:
        print(f"{row.key} owes ${row.usd - row.undelivered_usd} for {row.calls} calls.")
    print(f"Ledger: ${bill.usd}, of which ${bill.total.unproven_usd} is unproven.")
    print(f"Chain:  ${opening.usd - pearl.balance().usd} left the wallet.")
