"""A function's arguments as a JSON object, keyed by parameter name."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from inspect import Parameter
from itertools import repeat, starmap
from typing import Any
from uuid import UUID

import msgspec
from msgspec.json import Decoder
from msgspec.structs import asdict, astuple

from ensue.codec import text
from ensue.codec.fidelity import write_faithfully
from ensue.codec.text import ALWAYS_SHALLOW, MAX_BYTES
from ensue.errors import InvalidPayload
from ensue.signatures import evaluate, remember_scope, signature_of

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_SCALARS = frozenset({str, int, float, bool, type(None), bytes, date, Decimal, UUID})
_MAX_SHAPES, _PAGE = 256, 200
_UNFIT = (TypeError, ValueError, ArithmeticError, msgspec.DecodeError)
_encode = text.ENCODER.encode


class Arguments:
    """Stores calls of one function, which `call(*decode(payload))` then makes.

    `*args` is stored as an array and `**kwargs` as an object, each under its parameter's name.
    Annotations are evaluated at first use.
    """

    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        remember_scope(fn)
        self._fn = fn
        self._what = f"the arguments of {name}"
        self._signature = signature_of(fn)
        self._parameters = tuple(self._signature.parameters.values())
        self._ordinary = all(each.kind in _POSITIONAL for each in self._parameters)
        self.call: Callable[..., Any] = fn if self._ordinary else self._spread
        # The fast path. A call's shape is its arguments' types, then its keywords. Once a call with
        # only scalars has passed the full check, others of its shape need only decode as equal.
        self._shapes: dict[tuple[Any, ...], tuple[type[msgspec.Struct], Decoder[Any]]] = {}

    def encode(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], max_bytes: int = MAX_BYTES
    ) -> str:
        """Encode one call. What is not passed is left out, so defaults apply when it runs."""
        shape: tuple[Any, ...] = (*map(type, args),)
        if kwargs:
            shape = (*shape, *map(type, kwargs.values()), *kwargs)
        if known := self._shapes.get(shape):
            struct, decoder = known
            try:
                sent = struct(*args, **kwargs)
                data = _encode(sent)
                if len(data) <= max_bytes and decoder.decode(data) == sent:
                    return data.decode()
            except _UNFIT:
                pass  # The full check says what is wrong.
        return self._encode_fully(args, kwargs, max_bytes, shape)

    def encode_many(
        self, items: Iterable[tuple[Any, ...] | dict[str, Any]], max_bytes: int = MAX_BYTES
    ) -> list[str]:
        """Encode calls, each a tuple of arguments or a dict of keywords."""
        payloads: list[str] = []
        for page in _pages(items):
            if isinstance(page, list) and (alike := self._encode_alike(page, max_bytes)):
                payloads += alike
                continue
            for item in page:
                try:
                    payloads.append(self._encode_item(item, max_bytes))
                except InvalidPayload as error:
                    raise InvalidPayload(f"Item {len(payloads)}: {error}") from None
        return payloads

    def _encode_item(self, item: object, max_bytes: int) -> str:
        if isinstance(item, tuple):
            return self.encode(item, {}, max_bytes)
        if isinstance(item, dict):
            return self.encode((), item, max_bytes)
        raise InvalidPayload(
            f"Cannot store {self._what}: expected a tuple of arguments or a dict of "
            f"keywords, got {type(item).__name__}. Write one argument as (value,)."
        )

    def _encode_alike(self, calls: list[Any], max_bytes: int) -> list[str] | None:
        """`encode`'s shortcut for a page of tuples of one known shape, with no loop in Python."""
        if set(map(type, calls)) != {tuple}:
            return None
        with suppress(*_UNFIT, KeyError):
            types = (set(map(type, column)) for column in zip(*calls, strict=True))
            struct, decoder = self._shapes[tuple(only for (only,) in types)]
            sent = list(starmap(struct, calls))
            data = text.ENCODER.encode_lines(sent)
            if max(map(len, data.splitlines())) <= max_bytes and decoder.decode_lines(data) == sent:
                return data.decode().split("\n")[:-1]
        return None

    def decode(self, payload: str | bytes) -> tuple[Any, ...]:
        """The value of each parameter in order, defaults filled in."""
        decoder = self._decoder
        if len(payload) > ALWAYS_SHALLOW:
            return astuple(text.read(decoder, payload, self._what))
        try:
            return astuple(decoder.decode(payload))
        except Exception as error:  # A class's own validator can raise anything.
            raise text.unreadable(self._what, text.explain(error)) from None

    def named(self, payload: str | bytes) -> dict[str, Any]:
        """The value of each parameter by name, defaults filled in."""
        return asdict(text.read(self._decoder, payload, self._what))

    def _encode_fully(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], max_bytes: int, shape: tuple[Any, ...]
    ) -> str:
        decoder = self._decoder
        try:
            passed = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            expected = ", ".join(self._signature.parameters) or "nothing"
            raise InvalidPayload(
                f"Cannot store {self._what}: {error!s:.160}. It takes {expected}."
            ) from None

        def decode_passed(payload: str) -> dict[str, Any]:
            call = decoder.decode(payload)
            return {name: getattr(call, name) for name in passed}

        payload = write_faithfully(passed, decode_passed, max_bytes, self._what)
        if _SCALARS.issuperset(map(type, passed.values())) and len(self._shapes) < _MAX_SHAPES:
            struct = msgspec.defstruct("Call", [(name, self._types[name]) for name in passed])
            self._shapes[shape] = struct, text.decoder_for(struct, self._what)
        return payload

    @functools.cached_property
    def _types(self) -> dict[str, Any]:
        types = {}
        for each in self._parameters:
            annotation = evaluate(self._fn, each.annotation)
            if each.kind is Parameter.VAR_POSITIONAL:
                annotation = tuple.__class_getitem__((annotation, ...))
            elif each.kind is Parameter.VAR_KEYWORD:
                annotation = dict.__class_getitem__((str, annotation))
            text.decoder_for(annotation, f"`{each.name}` in {self._what}")  # To name a bad one.
            types[each.name] = annotation
        return types

    @functools.cached_property
    def _decoder(self) -> Decoder[Any]:
        fields = [(each.name, self._types[each.name], _default(each)) for each in self._parameters]
        struct = msgspec.defstruct("Call", fields, kw_only=True, forbid_unknown_fields=True)
        return text.decoder_for(struct, self._what)

    def _spread(self, *values: Any) -> Any:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for parameter, value in zip(self._parameters, values, strict=True):
            if parameter.kind in _POSITIONAL:
                args.append(value)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                args.extend(value)
            elif parameter.kind is Parameter.KEYWORD_ONLY:
                kwargs[parameter.name] = value
            else:
                kwargs = value | kwargs
        return self._fn(*args, **kwargs)


def _pages(items: Iterable[Any]) -> Iterable[Iterable[Any]]:
    """A generator is not read ahead, as it may change one item to make the next."""
    if not isinstance(items, list):
        return [items]
    return (items[start : start + _PAGE] for start in range(0, len(items), _PAGE))


def _default(parameter: Parameter) -> Any:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return ()
    if parameter.kind is Parameter.VAR_KEYWORD:
        return msgspec.field(default_factory=dict)
    if parameter.default is Parameter.empty:
        return msgspec.NODEFAULT
    # A factory hands over the function's own object, which msgspec would copy or refuse.
    return msgspec.field(default_factory=repeat(parameter.default).__next__)
