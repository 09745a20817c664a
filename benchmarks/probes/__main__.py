"""Calls `module:function` with JSON arguments, and prints its result as JSON."""

import json
import sys
from importlib import import_module

module, function = sys.argv[1].split(":")
probe = getattr(import_module(f"benchmarks.probes.{module}"), function)
# Marked, because a profiler may print to the same output.
print(f"={json.dumps(probe(**json.loads(sys.argv[2])))}")
