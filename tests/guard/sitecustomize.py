"""Fails any connection or name look-up beyond loopback, in the test run and in its children."""

import ipaddress
import os
import sys

TRESPASS_LOG = "TEST_TRESPASS_LOG"


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not is_loopback(host):
        # Logged too, because the code under test may swallow the exception.
        with open(os.environ.get(TRESPASS_LOG, os.devnull), "a") as log:  # noqa: PTH123
            print(host, file=log)
        raise RuntimeError(f"Tests touch only loopback, not {host}")


sys.addaudithook(guard)
