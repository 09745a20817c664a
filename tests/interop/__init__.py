"""The client against the official x402 sellers and real token code on a local chain."""
