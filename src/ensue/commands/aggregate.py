"""Aggregates: state that is the sum of a stream of events, and the rules for adding to it."""

import copy
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from types import CodeType
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform
from uuid import UUID

import msgspec
from msgspec import inspect as shapes

from ensue.codec import decode_message, encode_message
from ensue.errors import ConfigurationError, InvalidPayload, InvalidState
from ensue.events.stored import names_of
from ensue.jobs.controls import By, fields_in, key_text, pick
from ensue.messages import Command, Event, MessageInfo, NamedStructMeta, family, resolve
from ensue.methods import Methods, applies, decides
from ensue.signatures import returned_types

T = TypeVar("T")
Copier = Callable[[Event], Event]

_IMMUTABLE = (
    shapes.NoneType, shapes.BoolType, shapes.IntType, shapes.FloatType, shapes.StrType,
    shapes.BytesType, shapes.DecimalType, shapes.UUIDType, shapes.EnumType, shapes.LiteralType,
    shapes.DateTimeType, shapes.DateType, shapes.TimeType, shapes.TimeDeltaType, shapes.UnionType,
    shapes.TupleType, shapes.VarTupleType, shapes.FrozenSetType, shapes.Metadata,
)  # fmt: skip
_CONSTANTS = (bool, int, float, str, bytes, Decimal, date, timedelta, tuple, list, dict, Set)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(msgspec.field,))
class Aggregate(msgspec.Struct, metaclass=NamedStructMeta, frozen=True):
    """Its fields, all with defaults, are its state. `@decides` methods turn a command into events,
    and `@applies` methods turn an event into the next state.
    """

    __ensue__: ClassVar[MessageInfo]

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return msgspec.structs.replace(self, **changes)


class Rules:
    """One aggregate class, with no database."""

    def __init__(self, cls: type[Aggregate]) -> None:
        require_state_class(cls, Aggregate)
        self.cls = cls
        self.deciders = Methods(cls, decides, Command)
        self.appliers = Methods(cls, applies, Event)
        self._readers: dict[tuple[str, str | None], Any] = {}
        self._steps: dict[type[Event], tuple[Callable[..., Any] | None, Copier]] = {}

    def initial(self) -> Aggregate:
        return self.own_copy(self.cls())  # even a default can hold a list

    def own_copy(self, value: T) -> T:
        """A list or dict in the state could be changed in place, with no event to show for it."""
        return copy.deepcopy(value) if self.has_mutable_parts else value

    def decide(self, state: Aggregate, command: Command) -> list[Event]:
        method = self.deciders.taking(type(command))
        if method is None:
            name = type(command).__name__
            raise ConfigurationError(f"{self.cls.__name__} has no @decides method for {name}.")
        events = as_list(method.fn(self.own_copy(state), command))
        for event in events:
            if not isinstance(event, Event):
                raise InvalidPayload(
                    f"{method.name} returned a {type(event).__name__}, and may return only events. "
                    "To reach another aggregate, let a subscriber turn the event into a command."
                )
        return events

    def evolve(self, state: Aggregate, events: Iterable[Event]) -> Aggregate:
        for event in events:
            apply, copier = self._steps.get(type(event)) or self._step(type(event))
            if apply:
                state = self.checked(apply(state, copier(event)), apply)
        return state

    def _step(self, cls: type[Event]) -> tuple[Callable[..., Any] | None, Copier]:
        method = self.appliers.taking(cls)
        zoned = method and any(
            isinstance(each, shapes.DateTimeType | shapes.CustomType)
            for each in _types_within(shapes.type_info(cls))
        )
        self._steps[cls] = method.fn if method else None, _as_stored if zoned else self.own_copy
        return self._steps[cls]

    def checked(self, state: object, applier: Callable[..., Any]) -> Aggregate:
        if isinstance(state, self.cls):
            return state
        raise InvalidState(
            f"{applier.__qualname__} returned {type(state).__name__}. An @applies method returns "
            "the next state: return self.replace(…)."
        )

    def reader(
        self, name: str, lineage: str | None
    ) -> tuple[type[Event], Callable[..., Any] | None]:
        """The class of a stored event, and the method that applies it, if any does."""
        if (name, lineage) not in self._readers:
            made = [
                c for m in self.deciders for c in returned_types(m.bound) if issubclass(c, Event)
            ]
            names = names_of(name, lineage)
            cls = resolve((*self.appliers.by_type, *made), names) or resolve((Event,), names[:-1])
            if cls is None:  # passing over it could give a wrong state
                raise InvalidPayload(
                    f"A stream of {self.cls.__name__} holds {name}, which no event class answers "
                    "to. Keep that class, or give its successor aliases=."
                )
            method = self.appliers.taking(cls)
            self._readers[name, lineage] = cls, method and method.fn
        return self._readers[name, lineage]  # type: ignore[no-any-return]

    @cached_property
    def shape(self) -> str:
        """Changes with the state's fields or version, or the code that applies events."""
        deciders = {method.fn for method in self.deciders}
        applied = {
            each: method.name
            for cls, method in self.appliers.by_type.items()
            for each in ([cls] if cls is Event else family(cls))
        }
        events = sorted(applied, key=lambda cls: cls.__ensue__.name)
        parts = [
            self.cls.__ensue__.version,
            *map(_outline, _types_within(shapes.type_info(self.cls))),
            msgspec.json.encode(self.cls(), enc_hook=str, order="sorted"),
            *_constants(self.cls),
            *(_fingerprint(fn) for fn in _functions(self.cls) if fn not in deciders),
            *(
                (cls.__ensue__.name, cls.__ensue__.version, cls.__struct_fields__, applied[cls])
                for cls in events
            ),
            *(_fingerprint(f) for cls in events for f in _functions(cls)),
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    @cached_property
    def has_mutable_parts(self) -> bool:
        return not all(
            isinstance(each, _IMMUTABLE)
            or (isinstance(each, shapes.StructType) and each.cls.__struct_config__.frozen)
            for each in _types_within(shapes.type_info(self.cls))
        )


class Registered(Rules):
    """An aggregate class in an app."""

    def __init__(self, cls: type[Aggregate], prefix: str, key: By) -> None:
        super().__init__(cls)
        self.name, self.key = stored_name(cls, prefix), key
        if aliases := cls.__ensue__.aliases:  # ignoring them would start every stream afresh
            raise ConfigurationError(
                f"An aggregate's streams are stored under its name, so {cls.__name__} cannot have "
                f"aliases. Keep the old one: name={aliases[0]!r}."
            )

    def stream(self, key: object) -> str:
        return key_text(key, self.name)

    def stream_named(self, key: Any) -> str:
        """Like `stream`, for a key that someone typed: a UUID is stored in one spelling only."""
        fields = fields_in(self.key)
        if len(fields) > 1 and not (isinstance(key, tuple | list) and len(key) == len(fields)):
            raise ConfigurationError(
                f"A key of {self.cls.__name__} is a tuple of ({', '.join(fields)}), not {key!r}."
            )
        parts = list(key) if len(fields) > 1 else [key]
        for place, field in enumerate(fields):
            if isinstance(parts[place], str) and field in self._uuid_fields:
                with suppress(ValueError):  # then it names no stream
                    parts[place] = UUID(parts[place].strip())
        return self.stream(parts if len(fields) > 1 else parts[0])

    @cached_property
    def _uuid_fields(self) -> set[str]:
        fields = [each for cls in self.deciders.by_type for each in msgspec.structs.fields(cls)]
        return {each.name for each in fields if each.type is UUID} - {
            each.name for each in fields if each.type is not UUID
        }

    def stream_of(self, command: Command) -> str:
        return self.stream(self.key(command) if callable(self.key) else pick(command, self.key))


def stored_name(cls: Any, prefix: str) -> str:
    name: str = cls.__ensue__.name
    return prefix + name if name == cls.__name__ else name


def require_state_class(cls: Any, base: type) -> None:
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ConfigurationError(f"{cls!r} is not a subclass of {base.__name__}.")
    try:
        cls()
    except TypeError as error:
        raise ConfigurationError(
            f"Every field of {cls.__name__} needs a default. {error}."
        ) from None


def as_list(returned: Any) -> list[Any]:
    if returned is None:
        return []
    return list(returned) if isinstance(returned, Sequence | Iterator) else [returned]


def _as_stored(event: Event) -> Event:
    """A stored time keeps its offset but not its zone, and a replay must reach the same state."""
    payload = encode_message(event, sys.maxsize)
    return decode_message(type(event), payload, event.__ensue__.version)


def _types_within(node: Any, seen: set[int] | None = None) -> Iterator[Any]:
    seen = set() if seen is None else seen
    if isinstance(node, shapes.Type) and id(node) not in seen:
        seen.add(id(node))
        yield node
        for part in msgspec.structs.astuple(node):
            for each in part if isinstance(part, tuple) else (part,):
                yield from _types_within(
                    each.type if isinstance(each, shapes.Field) else each, seen
                )


def _outline(node: Any) -> tuple[object, ...]:
    cls = getattr(node, "cls", None)
    fields = [field.name for field in getattr(node, "fields", ())]
    return type(node).__name__, fields or sorted(getattr(cls, "model_fields", ()))


def _functions(cls: type) -> Iterator[Callable[..., Any]]:
    """Its methods and properties, from beneath their decorators."""
    for base in cls.__mro__:
        for member in vars(base).values():
            if inspect.isfunction(fn := inspect.unwrap(getattr(member, "fget", member))):
                yield fn


def _constants(cls: type) -> Iterator[object]:
    for base in cls.__mro__:
        for name, value in vars(base).items():
            if not name.startswith("__") and isinstance(value, _CONSTANTS):
                yield name, _stable(value)


def _stable(value: object) -> object:
    """The same in every process, so with no address in it and no set's order."""
    if isinstance(value, dict):
        return _stable(list(value.items()))
    if isinstance(value, tuple | list):
        return [_stable(each) for each in value]
    if isinstance(value, Set):
        return sorted(repr(_stable(each)) for each in value)
    return value if isinstance(value, _CONSTANTS) else type(value).__name__


def _fingerprint(code: object) -> object:
    if inspect.isfunction(code):
        return _fingerprint(code.__code__), _stable([code.__defaults__, code.__kwdefaults__])
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_fingerprint(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code
