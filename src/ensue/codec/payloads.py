"""Messages, handlers' results and plain JSON."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from ensue.codec import text
from ensue.codec.fidelity import write_faithfully
from ensue.codec.text import MAX_BYTES
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.messages import Message
from ensue.signatures import return_annotation

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_FIELDS = Decoder(dict[str, Raw])


class NewerVersion(InvalidPayload):
    """A message was stored by newer code than this process runs."""


def encode_message(message: Message, max_bytes: int = MAX_BYTES) -> str:
    cls = type(message)
    if not issubclass(cls, Message):
        given = "a class" if issubclass(cls, type) else cls.__name__
        raise InvalidPayload(f"Expected an instance of an Event or Command subclass, got {given}.")
    return write_faithfully(message, _decoder(cls).decode, max_bytes, cls.__name__)


def decode_message(cls: type[M], payload: str | bytes, version: int) -> M:
    """Decode what was stored at `version`, upcasting it if the class has moved on."""
    current = cls.__ensue__.version
    if version > current:
        raise NewerVersion(
            f"Cannot read {cls.__name__}: it was stored as version {version}, and this code "
            f"knows version {current}. Deploy the newer code here."
        )
    if version < current:
        payload = _upcast(cls, payload, version)
    message: M = text.read(_decoder(cls), payload, cls.__name__)
    return message


def encode_state(state: Any, max_bytes: int) -> str:
    """Encode an aggregate or a saga."""
    cls: type = type(state)
    return write_faithfully(state, _decoder(cls).decode, max_bytes, cls.__name__)


def decode_state(cls: type[T], payload: str | bytes, version: int | None = None) -> T:
    versioned: Any = cls
    state: T = decode_message(versioned, payload, version or versioned.__ensue__.version)
    return state


def encode_result(value: Any, max_bytes: int = MAX_BYTES) -> str:
    """Encode a handler's return value. Its types need not survive."""
    return "null" if value is None else text.write(value, max_bytes, "the result")


def decode_result(fn: Callable[..., Any], payload: str) -> Any:
    """Decode a result as `fn`'s return annotation if that fits, and else as plain JSON."""
    what = "the result"
    try:
        return text.read(text.decoder_for(return_annotation(fn), what), payload, what)
    except (InvalidPayload, ConfigurationError):
        return decode_plain(payload)


def encode_plain(value: Any, max_bytes: int, what: str) -> str:
    """Encode a value that has no annotation. Errors call it `what`."""
    cure = "Use only str, int, float, bool, None, lists, and dicts with str keys"
    return write_faithfully(value, text.PLAIN.decode, max_bytes, what, cure)


def decode_plain(payload: str | bytes) -> Any:
    return text.read(text.PLAIN, payload, "the stored JSON")


def only_stored(decoded: Mapping[str, Any], payload: str) -> dict[str, Any]:
    """The fields that `payload` itself has, so no defaults. Those missing from `decoded`, which
    was read from it and so within the limits, come as plain JSON.
    """
    try:
        fields = _FIELDS.decode(payload).items()
    except DecodeError as error:
        raise text.unreadable("the stored JSON", text.explain(error)) from None
    return {
        key: decoded[key] if key in decoded else decode_plain(bytes(raw)) for key, raw in fields
    }


@functools.lru_cache(maxsize=4096)
def _decoder(cls: type) -> Decoder[Any]:
    return text.decoder_for(cls, cls.__name__)


def _upcast(cls: type[Message], payload: str | bytes, version: int) -> bytes:
    what = f"version {version} of {cls.__name__}"
    data = text.read(text.PLAIN, payload, what)
    if not isinstance(data, dict):
        raise text.unreadable(what, "it is not a JSON object")
    try:
        data = cls.upcast(data, version)
        if not isinstance(data, dict):
            raise TypeError(f"it must return a dict, not {type(data).__name__}")
        return text.ENCODER.encode(data)
    except Exception as error:
        raise text.unreadable(what, f"upcast() failed with {text.explain(error)}") from error
