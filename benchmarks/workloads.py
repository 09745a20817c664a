"""What a contestant is asked to do. The prompts are explained in `script`."""

from typing import NamedTuple


class Workload(NamedTuple):
    title: str
    prompt: str
    calls: int
    at_once: int = 1


WORKLOADS = {
    "short": Workload("20 chunks", "words 20", 100),
    "medium": Workload("500 chunks", "words 500", 20),
    "long": Workload("20,000 chunks", "words 20000", 1),
    "wide": Workload("300 short calls at once", "words 20", 300, 300),
    "live": Workload("100 streams at once, 100 chunks each, 50 a second", "words 100 50", 100, 100),
    "busy": Workload("1,000 short calls, 100 at once", "words 20", 1000, 100),
    "crowd": Workload("1,000 streams at once, for 10 seconds each", "words 20 2", 1000, 1000),
}
WARM_UP = WORKLOADS["short"]._replace(calls=5)
