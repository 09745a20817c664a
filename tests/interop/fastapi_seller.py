"""The shop behind the official FastAPI middleware. Its twin is express_seller.js."""

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from x402 import x402ResourceServer
from x402.extensions.eip2612_gas_sponsoring import declare_eip2612_gas_sponsoring_extension
from x402.extensions.payment_identifier import (
    PAYMENT_IDENTIFIER,
    declare_payment_identifier_extension,
)
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.http.middleware.fastapi import payment_middleware, set_settlement_overrides
from x402.mechanisms.evm.exact.server import ExactEvmScheme
from x402.mechanisms.evm.upto.server import UptoEvmScheme

from tests.interop.chain import NETWORK
from tests.interop.shop import CHAT_PATHS, EVENTS, STALLS

EXTENSIONS = {
    "sponsoring": declare_eip2612_gas_sponsoring_extension(),
    "identifier": {PAYMENT_IDENTIFIER: declare_payment_identifier_extension(required=True)},
}


def seller_app(facilitator_url):
    server = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator_url)))
    server.register(NETWORK, ExactEvmScheme())
    server.register(NETWORK, UptoEvmScheme())
    routes = {f"POST /{name}/*": _route(stall) for name, stall in STALLS.items()}
    app = FastAPI()
    app.middleware("http")(payment_middleware(routes, server))
    for path in CHAT_PATHS:
        app.post(f"/{{stall}}/{path}")(_chat)
    return app


def _route(stall):
    return {"accepts": stall["accepts"], "extensions": EXTENSIONS.get(stall["extension"])}


async def _chat(body: dict, request: Request):
    prompt = body["messages"][-1]["content"]
    if prompt == "fail":
        return JSONResponse({"error": "the model fell over"}, status_code=500)
    response = StreamingResponse(iter(EVENTS), media_type="text/event-stream")
    if request.state.payment_requirements.scheme == "upto":
        set_settlement_overrides(response, {"amount": prompt})
    return response
