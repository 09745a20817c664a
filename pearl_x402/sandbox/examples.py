"""Plausible values for a JSON schema, picked out of what the user said."""

import re
from typing import Any

from pearl_x402.sandbox.web import Json

DEEPEST = 8  # schemas may refer to themselves
QUOTED = r'"([^"]+)"'
CAPITALIZED_MID_SENTENCE = r"(?<=[\w,] )([A-Z]\w+(?: [A-Z]\w+)*)"


def example(schema: Json, said: str) -> Any:
    """Given "Weather in Paris?", a schema that requires a `location` gets Paris for it."""
    return _Examples(schema, said).value(schema, DEEPEST)


class _Examples:
    def __init__(self, root: Json, said: str) -> None:
        self._definitions = root.get("$defs")
        self._said = said
        self._names = iter(re.findall(QUOTED, said) + re.findall(CAPITALIZED_MID_SENTENCE, said))
        self._numbers = iter(re.findall(r"-?\d{1,15}(?:\.\d+)?", said))

    def value(self, schema: object, depth: int) -> Any:
        if depth == 0:
            return None
        match schema:
            case {"$ref": str(reference)} if isinstance(self._definitions, dict):
                return self.value(self._definitions.get(reference.rpartition("/")[2]), depth - 1)
            case {"anyOf": [first, *_]} | {"oneOf": [first, *_]} | {"allOf": [first, *_]}:
                return self.value(first, depth - 1)
            case {"type": [first, *_], **rest}:
                return self.value({**rest, "type": first}, depth - 1)
            case {"const": constant}:
                return constant
            case {"enum": [first, *_] as choices}:
                mentioned = (each for each in choices if str(each).lower() in self._said.lower())
                return next(mentioned, first)
            case {"properties": dict(properties), **rest}:
                required = rest.get("required")
                names = [n for n in properties if not isinstance(required, list) or n in required]
                return {name: self.value(properties[name], depth - 1) for name in names}
            case {"type": "array", **rest}:
                return [self.value(rest.get("items"), depth - 1)]
        return self._plain_value(schema)

    def _plain_value(self, schema: object) -> Any:
        match schema:
            case {"default": default}:
                return default
            case {"type": "integer"}:
                return int(float(next(self._numbers, 1)))
            case {"type": "number"}:
                return float(next(self._numbers, 1))
            case {"type": "boolean"}:
                return True
            case {"type": "object"}:
                return {}
            case {"type": "null"}:
                return None
        return next(self._names, self._said)
