"""Other processes, started from a server that has done the slow imports once."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

if "forkserver" in multiprocessing.get_all_start_methods():
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload(
        ["eth_account", "hypothesis", "psycopg", "pytest", "pearl_x402.client.pearl"]
    )
else:
    CONTEXT = multiprocessing.get_context("spawn")


def pool(count):
    """Its processes start work together, with this test's variables."""
    arguments = (dict(os.environ), CONTEXT.Barrier(count))
    return ProcessPoolExecutor(count, CONTEXT, _join, arguments)


def race(count, function, *arguments, **options):
    """What `function` returned in each of `count` processes."""
    with pool(count) as processes:
        running = [processes.submit(function, *arguments, **options) for _ in range(count)]
        return [each.result(120) for each in running]


def _join(variables, barrier):
    os.environ.update(variables)
    barrier.wait(120)
