"""Measures pearl_x402 beside its peers, on loopback and on Linux: `python -m benchmarks`."""
