"""Stops paying a model for a while when its paid calls keep delivering nothing."""

from pearl_x402.errors import ModelPausedError
from pearl_x402.ledger.database import SECOND, Transaction, to_datetime

STRIKES_TO_PAUSE = 3
PAUSE_SECONDS = 300


def add_strike(tx: Transaction, model: str) -> None:
    tx.execute(
        """INSERT INTO pearl_strikes VALUES (?, 1, ?) ON CONFLICT (model)
            DO UPDATE SET strikes = pearl_strikes.strikes + 1, last_at = excluded.last_at""",
        (model, tx.now),
    )


def clear_strikes(tx: Transaction, model: str) -> None:
    tx.execute("DELETE FROM pearl_strikes WHERE model = ?", (model,))


def check_not_paused(tx: Transaction, model: str) -> None:
    paused = tx.execute(
        "SELECT last_at FROM pearl_strikes WHERE model = ? AND strikes >= ? AND last_at > ?",
        (model, STRIKES_TO_PAUSE, tx.now - PAUSE_SECONDS * SECOND),
    ).fetchone()
    if paused:
        until = to_datetime(paused[0] + (PAUSE_SECONDS + 1) * SECOND)
        raise ModelPausedError(
            f"Paying for {model} is paused until {until:%H:%M:%S} UTC, because its last "
            f"{STRIKES_TO_PAUSE} paid calls delivered nothing.",
            "Wait, or use another model.",
            retry_at=until,
        )
