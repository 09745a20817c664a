"""Wall time from starting a process to its end."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from benchmarks.report import at_most, table
from benchmarks.rig.lab import Env, Figures, Lab, probe_command
from benchmarks.rig.peers import OPENAI_X402, PEERS, PLAIN_INSTALL, Peer
from benchmarks.rig.services import COMMAND
from benchmarks.script import FREE, PAID, answer_to, check
from benchmarks.workloads import WORKLOADS

K = TypeVar("K")

_PROMPT = WORKLOADS["short"].prompt
_CAPTION = "Milliseconds from compiled bytecode, for a user whose ledger and catalog cache exist."
_TARGETS = {FREE: 0.5, PAID: 1}
# Each command, and something that its output must hold.
_COMMANDS = {
    "--help": "reconcile",
    f"quote hey --model {PAID}": "0.001",
    "models": PAID,
    "templates": "creative",
    "payments": PAID,
    "spend --by model": PAID,
    "reconcile": "1 still open",
    "wallet list": "0x",
    "doctor": "ledger",
}


def first_answer(lab: Lab) -> str:
    """Process start to a first answer"""
    rows = [row for model in _TARGETS for row in _first_answers(lab, model)]
    columns = ["Call", "pearl_x402", *(peer.title for peer in PEERS)]
    caption = f"{_CAPTION} The command stands beside the peers' quickest script."
    return table(caption, [*columns, "Ours over the faster peer", "Target"], rows)


def commands(lab: Lab) -> str:
    """Each command's start-up"""
    env = lab.new_user()
    _chat_command(lab, env, PAID)
    trials = {
        f"pearl-x402 {line}": partial(_timed, lab, [COMMAND, *line.split()], env, expected)
        for line, expected in _COMMANDS.items()
    }
    for name, service in (("serve", "proxy"), ("mcp", "mcp_server")):
        trials[f"pearl-x402 {name}"] = partial(
            lab.probe, "commands:until_ready", env, service=service
        )
    for code in ("pass", "import openai"):
        trials[f'python -c "{code}"'] = partial(_timed, lab, [sys.executable, "-c", code], env, "")
    times = _warm_medians(lab, trials)
    rows = []
    for name, ms in times.items():
        share = ms / times['python -c "import openai"']
        rows.append([f"`{name}`", ms, share, at_most(share, 1 / 3) if "--help" in name else ""])
    caption = f"{_CAPTION} `serve` and `mcp` are timed to their first response."
    return table(caption, ["Command", "Milliseconds", "Over `import openai`", "Target"], rows)


def _first_answers(lab: Lab, model: str) -> list[list[object]]:
    functions = {"sync": "stream", "async": "async_stream"}
    trials = {("command", PLAIN_INSTALL): partial(_chat_command, lab, lab.new_user(), model)}
    for way, function in functions.items():
        for peer in (PLAIN_INSTALL, *PEERS):
            if (way, peer, model) != ("sync", OPENAI_X402, PAID):  # x402 has no sync httpx client
                trials[way, peer] = partial(_script, lab, lab.new_user(), peer, function, model)
    times = _warm_medians(lab, trials)
    for peer in PEERS:
        times["command", peer] = min(ms for (_, who), ms in times.items() if who == peer)
    rows: list[list[object]] = []
    for way in (*functions, "command"):
        theirs = [times.get((way, peer)) for peer in PEERS]
        share = times[way, PLAIN_INSTALL] / min(filter(None, theirs))
        title = f"{'Free' if model == FREE else 'Paid'}, {way}"
        rows.append(
            [title, times[way, PLAIN_INSTALL], *theirs, share, at_most(share, _TARGETS[model])]
        )
    return rows


def _script(lab: Lab, env: Env, peer: Peer, function: str, model: str) -> Figures:
    contestant = f"{peer.module}:{function}"
    call = {"contestant": contestant, "model": model, "prompt": _PROMPT}
    return _timed(lab, probe_command("first_answer:ask", peer, call), env, answer_to(_PROMPT))


def _chat_command(lab: Lab, env: Env, model: str) -> Figures:
    command = [
        str(PLAIN_INSTALL.python().with_name("pearl-x402")),
        "chat",
        _PROMPT,
        "--model",
        model,
    ]
    return _timed(lab, command, env, answer_to(_PROMPT).strip())


def _timed(lab: Lab, command: Sequence[str], env: Env, expected: str) -> Figures:
    began = time.monotonic()
    output = lab.run(command, env)
    elapsed = time.monotonic() - began
    check(f"{expected!r} is in {output!r}", expected in output, True)
    return {"ms": elapsed * 1000}


def _warm_medians(lab: Lab, trials: Mapping[K, Callable[[], Figures]]) -> dict[K, float]:
    replace(lab, rounds=1).medians(trials)  # compiles bytecode, and fills the caches
    return {key: figures["ms"] for key, figures in lab.medians(trials).items()}


TABLES = [first_answer, commands]
