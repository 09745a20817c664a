"""Stream an answer from the free Dolphin model. No wallet is needed."""

from pearl_x402 import Pearl

with Pearl() as pearl, pearl.stream("Why is the sky blue?", template="logical") as stream:
    for delta in stream:
        print(delta.text, end="", flush=True)
print()
