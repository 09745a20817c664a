"""Every way in, and the conditions that strain them."""

import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks.report import at_least, at_most, table
from benchmarks.rig.lab import Env, Figures, Lab, Skipped, new_key
from benchmarks.rig.postgres import postgres
from benchmarks.script import PAID, UPTO, check
from benchmarks.workloads import WARM_UP

_SYNC_MS = 5
_WAYS_IN = {
    "`chat`, sync": ("pearl:chat", PAID),
    "`chat`, async": ("pearl:async_chat", PAID),
    "`stream`, sync": ("pearl:stream", PAID),
    "`stream`, async": ("pearl:async_stream", PAID),
    "`run` with one tool, sync": ("pearl:run", PAID),
    "`run` with one tool, async": ("pearl:async_run", PAID),
    "`openai()`, sync": ("adapters:openai", PAID),
    "`openai()`, async": ("adapters:async_openai", PAID),
    "`http_client`, sync": ("adapters:http_client", PAID),
    "`http_client`, async": ("adapters:async_http_client", PAID),
    "The proxy": ("served:proxy", PAID),
    "MCP": ("served:mcp", PAID),
    "`upto`, sync": ("pearl:stream", UPTO),
    "`upto`, async": ("pearl:async_stream", UPTO),
}


def ways_in(lab: Lab) -> str:
    """Each interface"""
    jobs = {title: (way, lab.workload("short"), model) for title, (way, model) in _WAYS_IN.items()}
    medians = lab.probe_medians("calls:measure_each", jobs=jobs)
    columns = {"cpu_ms": "CPU ms", "wall_ms": "Wall ms", "requests": "Requests"}
    columns |= {"rpc_requests": "RPC requests", "connections": "Connections, all calls together"}
    rows = [[title, *map(figures.get, columns)] for title, figures in medians.items()]
    caption = (
        "Per paid call of 20 chunks, one at a time on a warm client. "
        "For the proxy and MCP, the CPU time is the server's."
    )
    return table(caption, ["Interface", *columns.values()], rows)


def proxy(lab: Lab) -> str:
    """The proxy"""
    crowd = lab.measure("served:proxy", "crowd")
    streams, at_once = lab.workload("crowd").calls, crowd["most_at_once"]
    waits = lab.probe_medians("latency:first_token", calls=lab.size(10))
    added = waits["proxy"] - waits["library"]
    rows = [
        ["Paid streams open at once, none failing", at_once, at_least(at_once, streams)],
        ["CPU ms for each, of 20 chunks at 2 a second", crowd["cpu_ms"], ""],
        ["Ms to the first token when idle, from the library", waits["library"], ""],
        ["The same through the proxy", waits["proxy"], ""],
        ["Ms added", added, at_most(added, 5)],
    ]
    return table("The crowd of streams runs once.", ["Measure", "Result", "Target"], rows)


def fleet(lab: Lab) -> str:
    """Several processes on one PostgreSQL ledger"""
    with postgres() as new_database:
        trials = {
            (processes, workload): partial(_share_a_ledger, lab, new_database, processes, workload)
            for processes, workload in ((1, "short"), (4, "short"), (4, "wide"))
        }
        rows = [
            [processes, lab.workload(workload).at_once, f["cpu_ms"], f["calls_a_second"]]
            for (processes, workload), f in lab.medians(trials).items()
        ]
    caption = "Async streams of 20 chunks from one wallet. The server shares the same cores."
    columns = ["Processes", "Calls at once in each", "Client CPU ms per call", "Calls a second"]
    return table(caption, columns, rows)


def slow_disk(lab: Lab) -> str:
    """A slow disk"""
    disks = {"This machine's": {}, f"{_SYNC_MS} ms more per sync": {"LD_PRELOAD": _build_shim(lab)}}
    medians = lab.medians({name: partial(_on_disk, lab, disk) for name, disk in disks.items()})
    check("the slow disk took effect", [*medians.values()][-1]["alone"] < 1000 / _SYNC_MS, True)
    caption = "A stall is a gap in a free stream that ticks every 2 ms beside 4 paying callers."
    columns = ["Disk", "Calls a second, one at a time", "Calls a second, 100 at once"]
    columns += ["Stall ms, 95th percentile", "Longest stall ms"]
    return table(caption, columns, ([name, *f.values()] for name, f in medians.items()))


def _share_a_ledger(
    lab: Lab, new_database: Callable[[], str], processes: int, workload: str
) -> Figures:
    def work(env: Env) -> Figures:
        return lab.measure("pearl:async_stream", workload, env=env, processes=processes)

    shared = {"PEARL_LEDGER_URL": new_database(), "PEARL_WALLET_KEY": new_key()}
    with ThreadPoolExecutor(processes) as pool:
        each = list(pool.map(work, [lab.new_user(**shared) for _ in range(processes)]))
    recorded = lab.probe("ledger:check_tallies", lab.new_user(**shared))
    check("payments", recorded, processes * (lab.workload(workload).calls + WARM_UP.calls))
    return {
        "cpu_ms": mean(figures["cpu_ms"] for figures in each),
        "calls_a_second": processes * 1000 / max(figures["wall_ms"] for figures in each),
    }


def _on_disk(lab: Lab, disk: Env) -> Figures:
    def calls_a_second(workload: str) -> float:
        figures = lab.measure("pearl:async_stream", workload, env=lab.new_user(**disk))
        return 1000 / figures["wall_ms"]

    rates = {"alone": calls_a_second("short"), "together": calls_a_second("busy")}
    return rates | lab.probe("latency:stall", lab.new_user(**disk), callers=4)


def _build_shim(lab: Lab) -> str:
    if not (compiler := shutil.which("cc")):
        raise Skipped("There is no C compiler to build the slow disk with.")
    source, shim = Path(__file__).parents[1] / "rig" / "slow_disk.c", lab.scratch / "slow_disk.so"
    options = ["-shared", "-fPIC", f"-DSYNC_MS={_SYNC_MS}"]
    subprocess.run([compiler, *options, "-o", shim, source], check=True)
    return str(shim)


TABLES = [ways_in, proxy, fleet, slow_disk]
