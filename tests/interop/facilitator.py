"""The official Python facilitator behind the three HTTP routes that sellers call."""

from fastapi import FastAPI
from x402 import x402FacilitatorSync
from x402.extensions.eip2612_gas_sponsoring import EIP2612_GAS_SPONSORING
from x402.mechanisms.evm import FacilitatorWeb3Signer
from x402.mechanisms.evm.exact.facilitator import ExactEvmScheme
from x402.mechanisms.evm.upto.facilitator import UptoEvmScheme
from x402.schemas import PaymentPayload, PaymentRequirements

from tests.interop.chain import NETWORK


def facilitator_app(account, rpc_url):
    signer = FacilitatorWeb3Signer(account.key.to_0x_hex(), rpc_url)
    facilitator = x402FacilitatorSync()
    facilitator.register([NETWORK], ExactEvmScheme(signer))
    facilitator.register([NETWORK], UptoEvmScheme(signer))
    facilitator.register_extension(EIP2612_GAS_SPONSORING)
    app = FastAPI()

    @app.get("/supported")
    def supported():
        return _to_wire(facilitator.get_supported())

    @app.post("/verify")
    def verify(body: dict):
        return _to_wire(facilitator.verify(*_from_wire(body)))

    @app.post("/settle")
    def settle(body: dict):
        return _to_wire(facilitator.settle(*_from_wire(body)))

    return app


def _from_wire(body):
    return (
        PaymentPayload.model_validate(body["paymentPayload"]),
        PaymentRequirements.model_validate(body["paymentRequirements"]),
    )


def _to_wire(model):
    return model.model_dump(by_alias=True, exclude_none=True)
