"""The client against the official x402 sellers and real token code on a local chain."""

import pytest

pytest.register_assert_rewrite("tests.interop.buyer")
