"""A saga's key, which must have the same type in a timeout as in the event that started it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, get_args
from uuid import UUID

import msgspec

from ensue.codec.text import ENCODER
from ensue.jobs.controls import By, pick
from ensue.messages import Event

_STORED_AS_TEXT = (UUID, Decimal, date, datetime, time, bytes)


def key_of(event: Event, by: By) -> object:
    key = by(event) if callable(by) else pick(event, by)
    return tuple(key) if isinstance(key, list) else key


def flatten(key: object) -> tuple[Any, list[str]]:
    """The key as JSON, and the names of its parts' types."""
    parts = key if isinstance(key, tuple) else (key,)
    plain = msgspec.to_builtins(key, enc_hook=ENCODER.enc_hook)
    return plain, [type(part).__name__ for part in parts]


def restore(plain: Any, names: list[str], events: Iterable[type[Event]]) -> object:
    """A name only selects among standard types and those of the events' fields."""
    if names in ([], ["str"], ["int"]) and not isinstance(plain, list):
        return plain
    known = {cls.__name__: cls for cls in (*_STORED_AS_TEXT, *_classes_in(events, set()))}
    if isinstance(plain, list):
        return tuple(_convert(p, known.get(name)) for p, name in zip(plain, names, strict=True))
    return _convert(plain, known.get(names[0]))


def _convert(plain: object, cls: type | None) -> object:
    with suppress(msgspec.ValidationError):  # the class has changed since
        return msgspec.convert(plain, cls or Any)
    return plain


def _classes_in(annotations: Iterable[Any], seen: set[type]) -> Iterator[type]:
    for each in annotations:
        yield from _classes_in(get_args(each), seen)
        if isinstance(each, type) and each not in seen:
            seen.add(each)
            yield each
            if issubclass(each, msgspec.Struct):
                yield from _classes_in((f.type for f in msgspec.structs.fields(each)), seen)
