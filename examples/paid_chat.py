"""Ask the price of a call, pay for it, and show the record."""

from pearl_x402 import Pearl

MODEL = "surplus/zai-org/glm-4.5"

with Pearl() as pearl:
    print(f"Quoted ${pearl.quote('Why is the sky blue?', model=MODEL).usd}")
    reply = pearl.chat("Why is the sky blue?", model=MODEL, max_cost="0.05")
    print(reply.text)
    print(reply.payment.describe() if reply.payment else "It was free.")
