"""Writing and reading JSON within the limits, with errors that say where and show no values."""

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.json import Decoder, Encoder

from ensue.errors import ConfigurationError, InvalidPayload
from ensue.messages import fields_of, is_pydantic

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
"""Levels of JSON arrays and objects, counting the outermost."""
ALWAYS_SHALLOW = 2 * MAX_DEPTH
"""Valid JSON up to this length has no room to be too deep."""

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or contains itself. Flatten it"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ALL_SQUARE = bytes.maketrans(b"{}", b"[]")
_DEPTH_STEP = dict(zip(b"[]", (1, -1), strict=True))
_USUAL_DEPTH = 8


def _dump_model(value: Any) -> Any:
    if not is_pydantic(type(value)):
        raise TypeError("JSON has no form for it")
    return value.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)


def _load_model(cls: Any, data: Any) -> Any:
    if cls is object:
        return data
    if not is_pydantic(cls):
        raise TypeError(f"Its annotation, {cls.__name__}, is not a type that JSON can hold")
    try:
        return cls.model_validate_json(ENCODER.encode(data))  # Strict models take dates only so.
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]  # Its str() quotes the input.
        place = ".".join(map(str, (cls.__name__, *first["loc"])))
        raise ValueError(f"{place}: {first['msg']}") from None


ENCODER = Encoder(enc_hook=_dump_model)
PLAIN: Decoder[Any] = Decoder()


def decoder_for(annotation: Any, what: str) -> Decoder[Any]:
    try:
        return Decoder(annotation, dec_hook=_load_model)
    except NameError as error:
        raise ConfigurationError(
            f"Cannot resolve an annotation in {what}: {error}. Define or import it at the top "
            "level of the module, outside `if TYPE_CHECKING`."
        ) from None
    except TypeError as error:
        raise InvalidPayload(
            f"Cannot store {what}: an annotation cannot be decoded from JSON. {error}."
        ) from None


def write(value: Any, max_bytes: int, what: str) -> str:
    """Encode `value`, which errors call `what`."""
    try:
        data = ENCODER.encode(value)
        text = data.decode()
    except Exception as error:  # A model's own serializer can raise anything.
        raise InvalidPayload(f"Cannot store {what}: {_why_unwritable(value, error)}.") from None
    if len(data) > max_bytes:
        raise InvalidPayload(
            f"Cannot store {what}: {len(data):,} bytes is over the limit of {max_bytes:,}. Store "
            "the data elsewhere and pass its id, or raise the limit with App(max_payload=...)."
        )
    if _too_deep(data):
        raise InvalidPayload(f"Cannot store {what}: {_why_unwritable(value, RecursionError())}.")
    return text


def read(decoder: Decoder[Any], payload: str | bytes, what: str) -> Any:
    """Decode a stored payload, which errors call `what`."""
    try:
        if len(payload) > ALWAYS_SHALLOW and _too_deep(payload):
            raise RecursionError
        return decoder.decode(payload)
    except Exception as error:  # A class's own validator can raise anything.
        raise unreadable(what, explain(error)) from None


def unreadable(what: str, reason: str) -> InvalidPayload:
    return InvalidPayload(f"Cannot read {what}: {reason}. Change the code to accept it, and retry.")


def explain(error: Exception) -> str:
    """A decoding error as a short clause."""
    if isinstance(error, RecursionError):
        return f"it is nested more than {MAX_DEPTH} levels deep"
    if isinstance(error, UnicodeError):
        return "it is not valid UTF-8"
    if not isinstance(error, msgspec.DecodeError):
        return f"{type(error).__name__}: {_tidy(str(error))}"
    reason, _, path = str(error).partition(" - at `")
    reason = re.sub(r"(?s)^(Invalid (enum )?value) .*", r"\1", reason)
    place = path.replace("$.", "").replace("$", "")
    return f"{_tidy(reason)} at `{_tidy(place)}" if path else _tidy(reason)


def _children(value: Any) -> Iterable[tuple[str, Any]]:
    """The parts of a value, each with its step in a path such as `.lines[0]`."""
    if isinstance(value, dict):
        return ((step(key), item) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return ((step(index), item) for index, item in enumerate(value))
    return ((step(name), item) for name, item in (fields_of(value) or {}).items())


def step(key: object) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f".{key:.60}"
    return f"[{key}]" if type(key) is int and key.bit_length() < 64 else "[...]"


def subject(path: str) -> str:
    return f"`{_tidy(path.removeprefix('.'))}`" if path else "the value"


def _tidy(text: str) -> str:
    line = "".join(char if char.isprintable() else " " for char in text[:160])
    return f"{line}..." if len(text) > 160 else line.rstrip(".")


def _too_deep(payload: str | bytes) -> bool:
    if len(payload) <= ALWAYS_SHALLOW:
        return False
    data = payload.encode() if isinstance(payload, str) else payload
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # With escaped quotes gone, every other piece between quotes lies outside a string.
    # Dropping quotes in pairs keeps that so, and leaves few pieces.
    marks = data.translate(_ALL_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    rest = brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(_USUAL_DEPTH):  # Each round peels at most one level, faster than counting.
        if not (rest := rest.replace(b"[]", b"")):
            return False
    return max(accumulate(map(_DEPTH_STEP.__getitem__, brackets))) > MAX_DEPTH


def _why_unwritable(value: Any, error: Exception) -> str:
    if isinstance(error, RecursionError):
        deep = (path for path, part in _children(value) if _fails([part], RecursionError))
        return f"{subject(next(deep, ''))} {_TOO_DEEP}"
    path = ""
    for _ in range(MAX_DEPTH):
        culprit = next((each for each in _children(value) if _fails(each[1], type(error))), None)
        if culprit is None:
            break
        path, value = path + culprit[0], culprit[1]
    if isinstance(error, UnicodeError):
        return f"{subject(path)} is not valid Unicode (a lone surrogate?). Clean it, or pass bytes"
    return (
        f"{subject(path)} is of type {type(value).__name__}: {_tidy(str(error))}. "
        "Pass an id, plain JSON values or a dataclass instead"
    )


def _fails(value: Any, kind: type[Exception]) -> bool:
    try:
        data = ENCODER.encode(value)
    except Exception as error:
        return isinstance(error, kind)
    return kind is RecursionError and _too_deep(data)
