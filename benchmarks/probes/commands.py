"""Time and memory of one command."""

import os
import re
import resource
import subprocess
import tempfile
import time

from benchmarks.rig import services


def run(arguments: list[str], pattern: str) -> dict[str, float]:
    """`found` is how many lines of the output match `pattern`."""
    with tempfile.TemporaryFile("w+", dir=".") as output:
        began = time.monotonic()
        subprocess.run([services.COMMAND, *arguments], stdout=output, check=True)
        seconds = time.monotonic() - began
        output.seek(0)
        found = sum(map(bool, map(re.compile(pattern).search, output)))
    peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return {"seconds": seconds, "peak_mib": peak_mib, "found": found}


def until_ready(service: str) -> dict[str, float]:
    began = time.monotonic()
    with getattr(services, service)(os.environ):
        return {"ms": (time.monotonic() - began) * 1000}
