"""Four processes share ten jobs and one budget of $0.06 a day, and never overshoot it.

On several machines, set PEARL_LEDGER_URL=postgresql://... and change nothing else.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

from pearl_x402 import Pearl, SpendLimitError


@cache
def client() -> Pearl:
    return Pearl(max_per_day="0.06")


def work(job: int) -> str:
    try:
        reply = client().chat(f"Give a fact about {job}.", model="surplus/zai-org/glm-4.5")
    except SpendLimitError as refusal:
        return f"Job {job} waits: {refusal.cause}"
    return f"Job {job} is done: {reply.text}"


if __name__ == "__main__":
    with ProcessPoolExecutor(4) as pool:
        for outcome in pool.map(work, range(10)):
            print(outcome)
    print(f"Spent ${client().spend(since='24h').usd} in 24 hours.")
