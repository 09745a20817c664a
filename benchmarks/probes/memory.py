"""Memory over a long run."""

import resource
from pathlib import Path
from typing import Any

from benchmarks.probes.calls import warm_client
from benchmarks.script import PAID
from benchmarks.workloads import Workload


def resident_mib(contestant: str, workload: list[Any], times: int) -> list[float]:
    """The process's resident memory after each of `times` repeats of a workload."""
    readings = []
    with warm_client(contestant, PAID) as (perform, _):
        for _ in range(times):
            perform(Workload(*workload))
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            readings.append(pages * resource.getpagesize() / 2**20)
    return readings
