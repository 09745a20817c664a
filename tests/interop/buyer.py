"""Our side of the counter: one throwaway wallet, one scratch home, and clients that use them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from pearl_x402 import Pearl
from tests.interop.shop import USED

MODEL = "surplus/zai-org/glm-4.5"
FUNDS = 1_000_000


class Buyer(ExitStack):
    def __init__(self, chain, seller_url, wallet, home):
        super().__init__()
        self.chain = chain
        self.seller_url = seller_url
        self.home = home
        self.wallet = wallet
        self.address = self.wallet.address

    def env(self, stall, *, via=None, rpc_url=None):
        return {
            "PEARL_HOME": str(self.home),
            "PEARL_GATEWAY_URL": f"{via or self.seller_url}/{stall}",
            "PEARL_RESEARCH_URL": f"{self.seller_url}/nowhere",
            "PEARL_RPC_URL": rpc_url or self.chain.url,
            "PEARL_WALLET_KEY": self.wallet.key.to_0x_hex(),
        }

    def client(self, stall, *, via=None, rpc_url=None, **settings):
        env = self.env(stall, via=via, rpc_url=rpc_url)
        return self.enter_context(Pearl(env=env, **settings))

    def spent(self):
        return FUNDS - self.chain.balance(self.address)

    def allowance(self):
        return self.chain.allowance(self.address)

    def reconciled(self):
        """The ledger, oldest first, once reconciled and found equal to the chain's transfers."""
        self.chain.finalize()
        pearl = self.client("exact")
        pearl.reconcile()
        payments = list(pearl.payments())[::-1]
        booked = [(p.transaction, p.pay_to, p.charged) for p in payments if p.state == "settled"]
        assert sorted(booked) == sorted(self.chain.transfers(self.address))
        return payments


def ask(pearl, prompt=USED):
    return pearl.chat(str(prompt), model=MODEL)


def ask_at_once(clients, prompt=USED):
    """One call per client listed, each in its own thread, all let go together."""
    start = threading.Barrier(len(clients))

    def call(pearl):
        start.wait()
        return ask(pearl, prompt)

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(call, clients))
