# pragma version 0.4.3
"""
@notice A stand-in for x402UptoPermit2Proxy, whose code no package ships. It has the same two
        entry points and refuses the same payments, with text reasons for custom errors.
"""

PERMIT2: constant(address) = 0x000000000022D473030F116dDEE9F6B43aC78BA3
WITNESS_TYPE: constant(String[58]) = "Witness(address to,address facilitator,uint256 validAfter)"


struct TokenPermissions:
    token: address
    amount: uint256

struct Authorization:
    permitted: TokenPermissions
    nonce: uint256
    deadline: uint256

struct Witness:
    to: address
    facilitator: address
    validAfter: uint256

struct Transfer:
    to: address
    amount: uint256

struct TokenPermit:
    value: uint256
    deadline: uint256
    r: bytes32
    s: bytes32
    v: uint8


interface Permit2:
    def permitWitnessTransferFrom(
        authorization: Authorization,
        transfer: Transfer,
        owner: address,
        witness: bytes32,
        witness_types: String[128],
        signature: Bytes[65],
    ): nonpayable


event Settled:
    pass

event SettledWithPermit:
    pass

event EIP2612PermitFailedWithReason:
    token: indexed(address)
    owner: indexed(address)
    reason: String[32]


@external
def settle(
    authorization: Authorization,
    amount: uint256,
    owner: address,
    witness: Witness,
    signature: Bytes[65],
):
    self._collect(authorization, amount, owner, witness, signature)
    log Settled()


@external
def settleWithPermit(
    permit: TokenPermit,
    authorization: Authorization,
    amount: uint256,
    owner: address,
    witness: Witness,
    signature: Bytes[65],
):
    assert permit.value == authorization.permitted.amount, "Permit2612AmountMismatch"
    self._try_permit(authorization.permitted.token, owner, permit)
    self._collect(authorization, amount, owner, witness, signature)
    log SettledWithPermit()


@internal
def _try_permit(token: address, owner: address, permit: TokenPermit):
    call: Bytes[228] = abi_encode(
        owner, PERMIT2, permit.value, permit.deadline, permit.v, permit.r, permit.s,
        method_id=method_id("permit(address,address,uint256,uint256,uint8,bytes32,bytes32)"),
    )
    # A refused permit is not fatal: the allowance may be there already.
    if not raw_call(token, call, revert_on_failure=False):
        log EIP2612PermitFailedWithReason(token=token, owner=owner, reason="permit refused")


@internal
def _collect(
    authorization: Authorization,
    amount: uint256,
    owner: address,
    witness: Witness,
    signature: Bytes[65],
):
    assert msg.sender == witness.facilitator, "UnauthorizedFacilitator"
    assert amount <= authorization.permitted.amount, "AmountExceedsPermitted"
    assert amount > 0, "InvalidAmount"
    assert owner != empty(address), "InvalidOwner"
    assert witness.to != empty(address), "InvalidDestination"
    assert block.timestamp >= witness.validAfter, "PaymentTooEarly"
    extcall Permit2(PERMIT2).permitWitnessTransferFrom(
        authorization,
        Transfer(to=witness.to, amount=amount),
        owner,
        keccak256(abi_encode(keccak256(WITNESS_TYPE), witness)),
        concat("Witness witness)TokenPermissions(address token,uint256 amount)", WITNESS_TYPE),
        signature,
    )
