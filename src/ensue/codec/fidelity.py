"""The check that a value comes back from JSON as it went in."""

import io
import math
import pickle
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.structs import astuple

from ensue.codec.text import explain, step, subject, write
from ensue.errors import InvalidPayload
from ensue.messages import fields_of

_MATCH_THE_ANNOTATION = "Pass a value of the annotated type, or annotate the type that you pass"

_ATOMS = frozenset({str, int, bool, type(None)})
_FEW = 16
"""A container of up to this many parts is quicker to walk than to take an image of."""
_NOT_FINITE = re.compile(rb"G[\x7f\xff][\xf0-\xff]")
"""How NaN and infinity begin in an image. A chance match costs only the walk."""


class _Altered(Exception):
    """Part of a value does not survive. `path` grows as this rises through the containers."""

    def __init__(self, problem: str, cure: str | None = None) -> None:
        self.problem, self.cure, self.path = problem, cure, ""


class _Imager(pickle.Pickler):
    """Spells out built-in values with their exact types, in C. Nothing is ever unpickled."""

    def reducer_override(self, obj: object) -> NoReturn:
        raise pickle.PicklingError


def write_faithfully(
    value: Any,
    decode: Callable[[str], Any],
    max_bytes: int,
    what: str,
    cure: str = _MATCH_THE_ANNOTATION,
) -> str:
    """Encode `value`, provided that `decode` brings it back with the same types and values."""
    text = write(value, max_bytes, what)
    failure = None
    try:
        received = decode(text)
    except Exception as error:  # A class's own validator can raise anything.
        # Still walk the value: "NaN" is a better diagnosis than "got null".
        received, failure = value, f"{explain(error)}. {cure}"
    try:
        _compare(value, received)
    except _Altered as altered:
        failure = f"{subject(altered.path)} {altered.problem}. {altered.cure or cure}"
    except Exception as error:  # So can its __eq__.
        failure = failure or f"comparing it with its copy raised {explain(error)}. {cure}"
    if failure:
        raise InvalidPayload(f"Cannot store {what}: {failure}.")
    return text


def _compare(sent: Any, received: Any) -> None:
    cls = type(sent)
    if cls is float and not math.isfinite(sent):
        raise _Altered("is NaN or infinite, which JSON cannot hold", "Use None or a Decimal")
    if cls is not type(received) and (cls, type(received)) != (int, float):
        raise _Altered(f"is of type {cls.__name__} but would come back as {_name(received)}")
    if isinstance(sent, Struct) and _flat_and_equal(astuple(sent), astuple(received)):
        return
    if (cls is list or cls is dict) and len(sent) > _FEW and _built_in_and_equal(sent, received):
        return
    if isinstance(sent, dict):
        _compare_keys(sent, received)
        _compare_parts(sent, received)
    elif isinstance(sent, set | frozenset):
        _compare_keys(sent, received)
    elif isinstance(sent, list | tuple):
        _compare_parts(dict(enumerate(sent)), dict(enumerate(received)))
    elif cls is datetime and sent.utcoffset() is None:
        raise _Altered("is a naive datetime", "Give it a time zone, as in datetime.now(UTC)")
    elif cls is datetime or cls is Decimal:
        # == is false for a repeated hour across time zones, and for Decimal("NaN").
        _require_equal(str(sent), str(received))
    elif (fields := fields_of(sent)) is not None:
        _compare_parts(fields, fields_of(received) or {})
    else:
        _require_equal(sent, received)


def _flat_and_equal(sent: tuple[Any, ...], received: tuple[Any, ...]) -> bool:
    """Most messages hold only text and whole numbers, and need no walk."""
    types = [*map(type, sent)]
    return _ATOMS.issuperset(types) and types == [*map(type, received)] and sent == received


def _built_in_and_equal(sent: object, received: object) -> bool:
    """Most large values hold only built-in types, and need no walk either."""
    try:
        image = _image(sent)
        return image == _image(received) and not _NOT_FINITE.search(image)
    except (pickle.PicklingError, ValueError, RecursionError):
        return False


def _image(value: object) -> bytes:
    imager = _Imager(image := io.BytesIO(), protocol=5)
    imager.fast = True  # or a part that occurs twice would differ from two equal parts
    imager.dump(value)
    return image.getvalue()


def _compare_parts(sent: dict[Any, Any], received: dict[Any, Any]) -> None:
    for key, part in sent.items():
        try:
            if key not in received:
                raise _Altered("would be lost")
            twin = received[key]
            if type(part) not in _ATOMS or type(part) is not type(twin) or part != twin:
                _compare(part, twin)
        except _Altered as altered:
            altered.path = step(key) + altered.path
            raise
    _require_equal(len(sent), len(received))


def _compare_keys(sent: Any, received: Any) -> None:
    twins = {key: key for key in received}
    for key in sent:
        if key not in twins:
            raise _Altered(f"has a key or member of type {_name(key)} that would not come back")
        if type(key) is not str or type(twins[key]) is not str:
            _compare(key, twins[key])


def _require_equal(sent: Any, received: Any) -> None:
    if sent != received:
        raise _Altered("would come back with another value", "Pass it in the form that is stored")


def _name(value: Any) -> str:
    return type(value).__name__
