# pragma version 0.4.3
"""
@notice A stand-in for the one Multicall3 function that the facilitator calls. Without it, an
        empty wallet and a used nonce both come back as "simulation failed".
"""

MAX_CALLS: constant(uint256) = 8


struct Call:
    target: address
    data: Bytes[256]

struct Result:
    success: bool
    data: Bytes[256]


@external
def tryAggregate(strict: bool, calls: DynArray[Call, MAX_CALLS]) -> DynArray[Result, MAX_CALLS]:
    results: DynArray[Result, MAX_CALLS] = []
    for call: Call in calls:
        success: bool = False
        data: Bytes[256] = b""
        success, data = raw_call(call.target, call.data, max_outsize=256, revert_on_failure=False)
        assert success or not strict
        results.append(Result(success=success, data=data))
    return results
