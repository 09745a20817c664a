"""Runs one contestant on one workload, for profiling: `pearl:async_stream short`."""

import argparse
import shlex
from pathlib import Path

from benchmarks.rig.lab import open_lab
from benchmarks.rig.peers import PEERS
from benchmarks.script import PAID, UPTO
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.one", description=__doc__)
    parser.add_argument("contestant", help="module:function in benchmarks/contestants")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--calls", type=int, help="instead of the workload's own number")
    parser.add_argument("--model", choices=(PAID, UPTO), default=PAID)
    parser.add_argument("--profile", type=Path, help="a file for the main thread's cProfile")
    parser.add_argument("--under", default="", help="a command to run it under, such as py-spy's")
    arguments = parser.parse_args()
    module = arguments.contestant.partition(":")[0]
    workload = WORKLOADS[arguments.workload]
    with open_lab(rounds=1, quick=False) as lab:
        figures = lab.probe(
            "calls:measure",
            peer=next((peer for peer in PEERS if peer.module == module), None),
            under=shlex.split(arguments.under),
            contestant=arguments.contestant,
            workload=workload._replace(calls=arguments.calls or workload.calls),
            model=arguments.model,
            profile=arguments.profile and str(arguments.profile.absolute()),
        )
    print(", ".join(f"{name} {value:.4g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
