"""CPU per paid call, beside the peers and the floor."""

from collections.abc import Sequence
from functools import partial

from benchmarks.report import at_least, table
from benchmarks.rig.lab import Figures, Lab
from benchmarks.rig.peers import BLOCKRUN, PEERS, Peer
from benchmarks.workloads import WORKLOADS

_ASYNC_TARGETS = {"short": 3, "medium": 4, "long": 4, "wide": 4, "live": 3}
_SYNC_TARGETS = {"short": 2.5, "medium": 2.5, "long": 2.5}
_CAPTION = "Milliseconds of the client's CPU per paid call, all threads, with every chunk read."


def async_client(lab: Lab) -> str:
    """The async client"""
    return _compare(lab, "async_stream", _ASYNC_TARGETS, PEERS, with_floor=True)


def sync_client(lab: Lab) -> str:
    """The sync client"""
    return _compare(lab, "stream", _SYNC_TARGETS, [BLOCKRUN], with_floor=False)


def _compare(
    lab: Lab, function: str, targets: dict[str, float], peers: Sequence[Peer], *, with_floor: bool
) -> str:
    def measure(module: str, peer: Peer | None = None) -> dict[str, Figures]:
        jobs = {name: (f"{module}:{function}", lab.workload(name)) for name in targets}
        return lab.probe("calls:measure_each", peer=peer, jobs=jobs)

    boosted = [peer.with_coincurve() for peer in peers]
    trials = {"pearl": partial(measure, "pearl")}
    for peer in (*peers, *boosted):
        trials[peer.title] = partial(measure, peer.module, peer)
    columns = ["Workload", "pearl_x402", *(peer.title for peer in peers)]
    columns += ["Times the faster peer", "Target", "Best peer with coincurve", "Times that"]
    if with_floor:
        trials["floor"] = partial(measure, "floor")
        columns += ["Floor", "Ours over the floor"]
    medians, rows = lab.medians(trials), []
    for workload, target in targets.items():
        cpu = {contestant: figures[workload]["cpu_ms"] for contestant, figures in medians.items()}
        ours, theirs = cpu["pearl"], [cpu[peer.title] for peer in peers]
        lead, best_boosted = min(theirs) / ours, min(cpu[peer.title] for peer in boosted)
        row = [WORKLOADS[workload].title, ours, *theirs, lead, at_least(lead, target)]
        row += [best_boosted, best_boosted / ours]
        rows.append([*row, cpu["floor"], ours / cpu["floor"]] if with_floor else row)
    return table(_CAPTION, columns, rows)


TABLES = [async_client, sync_client]
