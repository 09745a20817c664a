"""The doctor command. It calls no model and unlocks no key, so it can sign nothing."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

from pearl_x402.cli import options, terminal
from pearl_x402.errors import ConfigError, PearlError
from pearl_x402.money import format_usd

if TYPE_CHECKING:
    from pearl_x402.client.pearl import Pearl

_RPC_SECONDS = 5
_MOST_DRIFT = 30


def doctor(
    as_json: options.Json = False,
    sandbox: options.Sandbox = False,
    wallet: options.Wallet = None,
    config: options.Config = None,
) -> None:
    """Check the settings, gateway, RPC, clock, balance and ledger. Signs nothing."""
    client = options.open_client(config, wallet, sandbox, password=_stay_locked)
    with client as pearl, terminal.spinning("Checking"):
        findings = [_examine(name, check, pearl) for name, check in _CHECKS.items()]
    if as_json:
        terminal.say_json([{"check": n, "ok": ok, "detail": detail} for n, ok, detail in findings])
    else:
        rows = ((name, "ok" if ok else "FAILED", detail) for name, ok, detail in findings)
        terminal.table(("CHECK", "RESULT", "DETAIL"), rows)
    if not all(ok for _, ok, _ in findings):
        raise typer.Exit(1)


def _stay_locked() -> str:
    raise ConfigError("The keystore states no address, and doctor does not unlock it.")


def _examine(name: str, check: Callable[["Pearl"], str], pearl: "Pearl") -> tuple[str, bool, str]:
    try:
        return name, True, check(pearl)
    except PearlError as error:
        return name, False, f"{error.cause} {error.advice}".strip()


def _settings(pearl: "Pearl") -> str:
    settings = pearl.settings
    source = f"{settings.config_path}{'' if settings.config_path.exists() else ' (absent)'}"
    per_call, per_day = format_usd(settings.max_per_call), format_usd(settings.max_per_day)
    return f"{per_call} per call, {per_day} per 24 hours, on {settings.network.name}; {source}"


def _gateway(pearl: "Pearl") -> str:
    gateway = pearl.calls.router.gateway
    models = pearl.driver.run(pearl.calls.catalogs.fetch(gateway, "models"))
    return f"{len(models)} models at {gateway.url}"


def _rpc(pearl: "Pearl") -> str:
    return f"chain id {pearl.account.chain(_RPC_SECONDS).network.chain_id}"


def _clock(pearl: "Pearl") -> str:
    drift = round(time.time() - pearl.account.chain(_RPC_SECONDS).block("latest").timestamp)
    finding = f"{abs(drift)} seconds {'ahead of' if drift > 0 else 'behind'} the latest block"
    if abs(drift) > _MOST_DRIFT:
        raise ConfigError(f"This machine is {finding}.", "Signatures may expire early or late.")
    return finding


def _balance(pearl: "Pearl") -> str:
    if not pearl.account.wallet.exists:
        return "no wallet is chosen, so only free and API-key models work"
    balance = pearl.balance()
    if not balance.units:
        raise ConfigError(f"{balance.address} has no USDC.", "See `pearl-x402 wallet fund`.")
    return f"${balance.usd} at {balance.address}"


def _ledger(pearl: "Pearl") -> str:
    pearl.account.ledger.write(lambda tx: None).result()
    total = pearl.spend().total
    return f"{total.calls} payments, ${total.usd} spent, ${total.unproven_usd} not yet reconciled"


_CHECKS = {
    "settings": _settings,
    "gateway": _gateway,
    "rpc": _rpc,
    "clock": _clock,
    "balance": _balance,
    "ledger": _ledger,
}
