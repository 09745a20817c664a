"""A throwaway PostgreSQL on a loopback port."""

import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
RUNUSER = shutil.which("runuser") or "/usr/sbin/runuser"  # sbin is often left off PATH
AS_OWNER = [RUNUSER, "-u", "postgres", "--"] if AS_ROOT else []  # the server refuses to be root


def find_programs():
    """The folder that holds initdb and pg_ctl, or None."""
    folders = []
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    if shutil.which("pg_config"):
        folders.append(Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip()))
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return next((folder for folder in folders if shutil.which("initdb", path=folder)), None)


class PostgresServer:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self.password = secrets.token_hex(8)
        self.port = _free_port()
        self.url = f"postgresql://pearl:{self.password}@127.0.0.1:{self.port}/postgres"
        if AS_ROOT:
            shutil.chown(folder, "postgres")
        (folder / "password").write_text(self.password)
        options = ("--username=pearl", "--pwfile=password", "--auth=scram-sha-256")
        self._run("initdb", *options, "--encoding=UTF8", "--no-locale", "--no-sync")
        with (folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write("unix_socket_directories = ''\nfsync = off\nshared_buffers = 32MB\n")

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        """Stops with no checkpoint and no goodbye. It may have stopped by itself already."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=False)

    def _run(self, program, *arguments, check=True):
        command = [*AS_OWNER, self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, check=check, stdout=subprocess.DEVNULL)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
