"""PHP's formats: json_encode() and serialize() byte for byte, and reading the latter as data."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from ensue.errors import InvalidPayload

CLASS = "__class__"
"""The key under which an object that has been read has its class's name."""

_DEEPEST, _LARGEST = 32, 2**16
_TOKEN = re.compile(rb'N;|([bidrR]):([^;]{1,40});|([sO]):(\d{1,9}):"|a:(\d{1,9}):\{')
_PROPERTIES = re.compile(rb":(\d{1,9}):\{")


def json_encode(value: Any) -> str:
    """Takes JSON values that have been checked."""
    if isinstance(value, dict):
        if list(value) != list(map(str, range(len(value)))):  # or to PHP it is a list
            fields = (f"{json_encode(key)}:{json_encode(each)}" for key, each in value.items())
            return f"{{{','.join(fields)}}}"
        value = list(value.values())
    if isinstance(value, list):
        return f"[{','.join(map(json_encode, value))}]"
    if isinstance(value, str):
        parts = (json.dumps(part)[1:-1].replace("/", "\\/") for part in value.split("\x7f"))
        return '"' + "\x7f".join(parts) + '"'
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InvalidPayload(f"{value} is too large for PHP's integers. Pass it as text.")
    return _float(value) if isinstance(value, float) else json.dumps(value)


def _float(value: float) -> str:
    exact = Decimal(repr(value)).normalize()
    if not value or -5 < exact.adjusted() < 17:
        return f"{exact:f}"
    mantissa, _, exponent = f"{exact:e}".partition("e")
    return f"{mantissa}{'.0' * ('.' not in mantissa)}e{exponent}"


class Object(NamedTuple):
    """To be serialized. A protected property's name begins with *, and a private one's with -."""

    name: str
    properties: Mapping[str, Any] = {}


class Reference(NamedTuple):
    """To a value that came earlier, counting from 1."""

    place: int


def serialize(value: Any) -> str:
    if isinstance(value, Reference):
        return f"r:{value.place};"
    if isinstance(value, Object):
        scopes = {"*": "*", "-": value.name}
        pairs = [(f"\0{scopes[key[0]]}\0{key[1:]}", v) for key, v in value.properties.items()]
        return f'O:{len(value.name)}:"{value.name}":{_members(pairs)}'
    if isinstance(value, list):
        return f"a:{_members(list(enumerate(value)))}"
    return f's:{len(value.encode())}:"{value}";' if isinstance(value, str) else f"i:{value:d};"


def _members(pairs: list[tuple[Any, Any]]) -> str:
    return f"{len(pairs)}:{{{''.join(serialize(key) + serialize(each) for key, each in pairs)}}}"


def unserialize(data: bytes) -> Any:
    """Arrays and objects both come as dicts, with bare property names. Nothing is ever called."""
    if len(data) > _LARGEST:
        raise InvalidPayload(f"it is over {_LARGEST:,} bytes")
    reader = _Reader(data)
    try:
        return reader.value(0)
    except (ValueError, LookupError, TypeError):
        raise InvalidPayload(f"it is not PHP's serialized data, at byte {reader.at}") from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0
        self._seen: list[Any] = []

    def value(self, depth: int, *, counted: bool = True) -> Any:
        token = self._match(_TOKEN)
        scalar, text, kind, length, size = token.groups()
        value: Any = None
        if scalar:
            value = self._scalar(scalar, text)
        elif kind:
            value = self._data[self.at : self.at + int(length)].decode(errors="replace")
            self.at += int(length)
            self._expect(b'";' if kind == b"s" else b'"')
        if kind == b"O":
            value, size = {CLASS: value}, self._match(_PROPERTIES)[1]
        elif size:
            value = {}
        if counted and scalar != b"R":
            self._seen.append(value)
        if size:
            self._fill(value, int(size), depth)
        return value

    def _scalar(self, kind: bytes, text: bytes) -> Any:
        if kind in b"rR":
            return self._seen[range(1, len(self._seen) + 1).index(int(text))]
        return float(text) if kind == b"d" else bool(int(text)) if kind == b"b" else int(text)

    def _fill(self, members: dict[Any, Any], size: int, depth: int) -> None:
        if depth >= _DEEPEST:
            raise ValueError
        for _ in range(size):
            key = self.value(_DEEPEST, counted=False)
            name = key.rpartition("\0")[2] if isinstance(key, str) else key
            members.setdefault(name, self.value(depth + 1))
        self._expect(b"}")

    def _match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        if not (found := pattern.match(self._data, self.at)):
            raise ValueError
        self.at = found.end()
        return found

    def _expect(self, text: bytes) -> None:
        if not self._data.startswith(text, self.at):
            raise ValueError
        self.at += len(text)
