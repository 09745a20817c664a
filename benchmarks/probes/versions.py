"""What an environment has installed."""

from importlib.metadata import version


def of(names: list[str]) -> list[str]:
    return [f"{name} {version(name)}" for name in names]
