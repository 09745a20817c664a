"""A local pearl.computer, Pearl Research and Base, for trying and testing without money.

It shares no protocol code with the client, so that it can catch the client's mistakes.
"""

from pearl_x402.errors import ConfigError

try:
    from pearl_x402.sandbox.faults import Fault
    from pearl_x402.sandbox.journal import SeenRequest
    from pearl_x402.sandbox.replies import ScriptedReply
    from pearl_x402.sandbox.sandbox import Sandbox
except ModuleNotFoundError as error:
    raise ConfigError(
        f"The sandbox needs the module {error.name}. Run: pip install 'pearl-x402[sandbox]'"
    ) from error

__all__ = ["Fault", "Sandbox", "ScriptedReply", "SeenRequest"]
