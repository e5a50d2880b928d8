"""Events and commands: typed, frozen values that are stored under a name."""

import dataclasses
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform

import msgspec

from ensue.errors import ConfigurationError

_LONGEST_NAME = 200

T = TypeVar("T")
M = TypeVar("M", bound="Message")

_definitions = itertools.count()
_ABSENT = object()


@dataclasses.dataclass(frozen=True, slots=True)
class MessageInfo:
    """How a class is known in the database. Each class has its own, as `__ensue__`."""

    name: str
    aliases: tuple[str, ...]
    version: int
    names: tuple[str, ...]
    """The name, then the aliases."""
    lineage: tuple[str, ...]
    """`names`, then those of the base classes that are not Ensue's own, nearest first."""
    sequence: int
    """Higher for a class that was defined later."""


def check_name(name: object, what: str = "A name") -> str:
    """Return `name` if it can be stored and shown safely."""
    if (
        isinstance(name, str)
        and 1 <= len(name) <= _LONGEST_NAME
        and name.isprintable()
        and " " not in name
    ):
        return name
    raise ConfigurationError(
        f"{what} must be 1 to {_LONGEST_NAME} characters without whitespace or control "
        f"characters, not {name!r:.60}."
    )


class NamedStructMeta(msgspec.StructMeta):
    """Makes keyword-only structs that take `name=`, `aliases=` and `version=`."""

    __ensue__: MessageInfo

    def __new__(
        mcls,
        class_name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        /,
        *,
        name: str | None = None,
        aliases: Iterable[str] = (),
        version: int = 1,
        **options: Any,
    ) -> "NamedStructMeta":
        if "<locals>" in namespace.get("__qualname__", ""):
            _bind_local_types(namespace.get("__annotations__", {}), sys._getframe(1))
        for field in namespace.get("__annotations__", ()):
            if inspect.isfunction(namespace.get(field)):
                raise ConfigurationError(
                    f"{class_name}.{field} is both a field and a method. Rename one of them."
                )
        options["kw_only"] = True  # msgspec does not pass this one on to subclasses.
        cls = super().__new__(mcls, class_name, bases, namespace, **options)
        _refuse_hidden_methods(cls)
        cls.__ensue__ = _describe(cls, class_name if name is None else name, aliases, version)
        return cls


def _bind_local_types(annotations: dict[str, Any], frame: FrameType) -> None:
    # msgspec evaluates string annotations later, when the function's own names are gone.
    for field, annotation in annotations.items():
        if isinstance(annotation, str):
            with suppress(Exception):  # Whatever is still wrong at first use is reported then.
                annotations[field] = eval(annotation, frame.f_globals, frame.f_locals)


def _refuse_hidden_methods(cls: NamedStructMeta) -> None:
    for base, field in itertools.product(cls.__mro__[1:], cls.__struct_fields__):
        member = vars(base).get(field)
        if inspect.isroutine(member) or isinstance(member, property):
            raise ConfigurationError(
                f"The field {cls.__name__}.{field} hides the method {base.__name__}.{field}(). "
                "Rename the field."
            )


def _describe(cls: type, name: str, aliases: Iterable[str], version: int) -> MessageInfo:
    if type(version) is not int or not 1 <= version < 2**31:
        raise ConfigurationError(
            f"The version of {cls.__name__} must be a whole number from 1, not {version!r}."
        )
    if isinstance(aliases, str) or not isinstance(aliases, Iterable):
        aliases = (aliases,)
    what = f"A name of {cls.__name__}"
    names = tuple(dict.fromkeys(check_name(each, what) for each in (name, *aliases)))
    inherited = [
        each
        for base in cls.__mro__[1:]
        if isinstance(base, NamedStructMeta) and base.__module__ != __name__
        for each in base.__ensue__.names
    ]
    lineage = tuple(dict.fromkeys((*names, *inherited)))
    return MessageInfo(name, names[1:], version, names, lineage, next(_definitions))


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(msgspec.field,))
class Message(msgspec.Struct, metaclass=NamedStructMeta, frozen=True):
    """The base of `Event` and `Command`: frozen, with keyword-only fields.

    Class options, none of them inherited: `name=` (the stored name, by default the class's),
    `aliases=` (names it was stored under before) and `version=` (see `upcast`).
    """

    __ensue__: ClassVar[MessageInfo]

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return msgspec.structs.replace(self, **changes)

    @classmethod
    def upcast(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        """Override this to turn the stored JSON of an older `version` into the current shape.

        It is called once, however many versions behind the data is.
        """
        return data


class Event(Message):
    """Something that happened. Any number of handlers may react to it."""


class Command(Message):
    """A request that one handler carries out."""


class Change(msgspec.Struct, Generic[T], frozen=True):
    """A value before and after. In a `Change[X | None]`, None marks creation or deletion."""

    old: T
    new: T

    @property
    def fields(self) -> frozenset[str]:
        """The names of the fields that differ: all of them on creation and deletion."""
        return frozenset(name for name, changed in self._compare().items() if changed)

    def has_changed(self, name: str) -> bool:
        """Whether that field differs. A name that neither side has is refused."""
        changed = self._compare()
        if name not in changed:
            known = ", ".join(map(str, changed)) or "none"
            raise ConfigurationError(f"This change has no field {name!r}. It has: {known:.500}.")
        return changed[name]

    def _compare(self) -> dict[str, bool]:
        old, new = _state_of(self.old), _state_of(self.new)
        return {name: old.get(name, _ABSENT) != new.get(name, _ABSENT) for name in (*old, *new)}


def _state_of(value: object) -> Mapping[str, Any]:
    if value is None:
        return {}
    state = value if isinstance(value, Mapping) else fields_of(value)
    if state is None:
        raise ConfigurationError(
            f"A change of {type(value).__name__} has no fields. Compare its .old and .new."
        )
    return state


def is_pydantic(cls: object) -> bool:
    return hasattr(cls, "__pydantic_fields_set__")


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a struct, dataclass, attrs or pydantic instance; None for anything else."""
    cls = type(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if is_pydantic(cls):
        return {name: getattr(value, name) for name in cls.model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(cls):
        declared = dataclasses.fields(cls)
    elif hasattr(cls, "__attrs_attrs__"):
        declared = cls.__attrs_attrs__
    else:
        return None
    return {each.name: getattr(value, each.name) for each in declared if hasattr(value, each.name)}


def family(cls: type[M]) -> Iterator[type[M]]:
    """A class and every imported subclass of it."""
    yield cls
    for subclass in cls.__subclasses__():
        if "__ensue__" in vars(subclass):  # A refused definition lingers until it is collected.
            yield from family(subclass)


def resolve(declared: Sequence[type[M]], lineage: Sequence[str]) -> type[M] | None:
    """Choose the class to decode a stored message as, for a handler of the `declared` classes.

    That is the declared class, or imported subclass of one, which answers to the nearest name in
    `lineage`. Of several, a declared one wins, and then the one defined last.
    """
    candidates = [member for cls in declared for member in family(cls)]
    for name in lineage:
        if matches := [cls for cls in candidates if name in cls.__ensue__.names]:
            return max(matches, key=lambda cls: (cls in declared, cls.__ensue__.sequence))
    return None


def attributes_of(cls: type[Message]) -> list[str]:
    """Its fields and properties."""
    properties = inspect.getmembers(cls, lambda member: isinstance(member, property))
    return [*cls.__struct_fields__, *(name for name, _ in properties)]
