"""Measurements that run in a child process, each started by `Lab.probe`."""
