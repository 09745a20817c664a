"""A throwaway PostgreSQL server on loopback, with its default durability."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rig.lab import ON_DISK, Skipped
from benchmarks.rig.services import free_port


@contextmanager
def postgres() -> Iterator[Callable[[], str]]:
    """A function that makes an empty database and returns its URL."""
    binaries, port, password = _find_binaries(), str(free_port()), secrets.token_hex(16)
    as_owner = ["runuser", "-u", "postgres", "--"] if os.geteuid() == 0 else []  # it refuses root

    def run(program: str, *arguments: str) -> None:
        command = [*as_owner, binaries / program, *arguments]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    def new_database() -> str:
        name = f"ledger_{secrets.token_hex(4)}"
        run("createdb", "--host", folder, "--port", port, "--username", "bench", name)
        return f"postgresql://bench:{password}@127.0.0.1:{port}/{name}"

    with tempfile.TemporaryDirectory(prefix="bench-", dir=ON_DISK) as folder:
        Path(folder, "password").write_text(password)
        if as_owner:
            shutil.chown(folder, "postgres")
        login = ["--username=bench", "--pwfile=password", "--auth-host=scram-sha-256"]
        run("initdb", "data", *login, "--auth-local=trust", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder}"
        run("pg_ctl", "start", "--pgdata=data", "--log=log", "--options", options)
        try:
            yield new_database
        finally:
            run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")


def _find_binaries() -> Path:
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb := shutil.which("initdb") or debian:
        return Path(initdb).resolve().parent
    raise Skipped("PostgreSQL's server programs are not installed.")
