"""The least that a paid call can cost: two requests, one signature, one synced insert."""

import base64
import json
import secrets
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from typing import Any

from eth_account import Account

from benchmarks.contestants import KEY
from benchmarks.contestants.bare import CHAT_URL, chat_request, open_session, read_texts
from benchmarks.script import CHAIN_ID, AsyncSession

_ACCOUNT = Account.from_key(KEY)
_FIELDS = {"from": "address", "to": "address", "value": "uint256"}
_FIELDS |= {"validAfter": "uint256", "validBefore": "uint256", "nonce": "bytes32"}
_TYPES = {"TransferWithAuthorization": [{"name": n, "type": t} for n, t in _FIELDS.items()]}
_SET_UP = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS paid (nonce, value)"""


@asynccontextmanager
async def async_stream(model: str) -> AsyncSession:
    async def ask(prompt: str) -> str:
        request = chat_request(model, prompt)
        async with session.post(CHAT_URL, json=request) as unpaid:
            (offer,) = json.loads(await unpaid.read())["accepts"]
        nonce = f"0x{secrets.token_hex(32)}"
        ledger.execute("INSERT INTO paid VALUES (?, ?)", (nonce, offer["amount"]))
        headers = {"PAYMENT-SIGNATURE": _payment(offer, nonce)}
        async with session.post(CHAT_URL, json=request, headers=headers) as paid:
            return "".join([text async for text in read_texts(paid)])

    with closing(sqlite3.connect("floor.sqlite3", isolation_level=None)) as ledger:
        ledger.executescript(_SET_UP)
        async with open_session() as session:
            yield ask


def _payment(offer: dict[str, Any], nonce: str) -> str:
    domain = offer["extra"] | {"chainId": CHAIN_ID, "verifyingContract": offer["asset"]}
    deadline = int(time.time()) + offer["maxTimeoutSeconds"]
    values = (_ACCOUNT.address, offer["payTo"], int(offer["amount"]), 0, deadline, nonce)
    terms = dict(zip(_FIELDS, values, strict=True))
    signature = _ACCOUNT.sign_typed_data(domain, _TYPES, terms).signature.to_0x_hex()
    payload = {"signature": signature, "authorization": {k: str(v) for k, v in terms.items()}}
    payment = {"x402Version": 2, "accepted": offer, "payload": payload}
    return base64.b64encode(json.dumps(payment).encode()).decode()
