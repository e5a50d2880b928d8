"""Methods of aggregates, sagas and projections, chosen by the message that they take."""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from types import MethodType
from typing import Any, Generic, TypeVar, overload

from ensue.errors import ConfigurationError
from ensue.messages import Message
from ensue.signatures import accepted_types, is_async, label, remember_scope

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Message)


class Role:
    """A decorator that says what a method is for. It leaves the method as it is."""

    def __init__(self, name: str) -> None:
        self.name = name

    @overload
    def __call__(self, fn: F, /) -> F: ...
    @overload
    def __call__(self, /, *, on: Any = None, once: bool = False) -> Callable[[F], F]: ...
    def __call__(self, fn: Any = None, /, *, on: Any = None, once: bool = False) -> Any:
        def mark(fn: F) -> F:
            self.require_plain(fn)
            remember_scope(fn)
            vars(fn).setdefault("__ensue_roles__", {})[self.name] = on, once
            return fn

        return mark if fn is None else mark(fn)

    def require_plain(self, fn: Any) -> None:
        if not inspect.isfunction(fn) or is_async(fn):
            raise ConfigurationError(f"@{self.name} takes a plain def, which {label(fn)} is not.")


decides, applies = Role("decides"), Role("applies")
starts, handles = Role("starts"), Role("handles")


class Method(Generic[M]):
    def __init__(
        self, cls: type, fn: Callable[..., Any], base: type[M], on: Any, once: bool
    ) -> None:
        self.fn, self.once = fn, once
        self.name = f"{cls.__name__}.{fn.__name__}"
        self.bound = MethodType(fn, cls)
        """For reading its signature without `self`."""
        self._base, self._on = base, on

    @cached_property
    def types(self) -> tuple[type[M], ...]:
        return accepted_types(self.bound, self._base, self._on)


class Methods(Generic[M]):
    """A class's methods in one role. Their annotations are read when first needed."""

    def __init__(self, cls: type, role: Role, base: type[M]) -> None:
        # By name: the member, and its (on, once) in each of its roles.
        members: dict[str, tuple[Any, dict[str, tuple[Any, bool]]]] = {}
        for each in reversed(cls.__mro__):
            for name, member in vars(each).items():
                # An override keeps the role, or its messages would be passed over in silence.
                inherited = members[name][1] if name in members and callable(member) else {}
                members[name] = member, getattr(member, "__ensue_roles__", inherited)
        self._all: list[Method[M]] = []
        for fn, roles in members.values():
            if role.name in roles:
                if not hasattr(fn, "__ensue_roles__"):
                    role.require_plain(fn)
                self._all.append(Method(cls, fn, base, *roles[role.name]))

    def __iter__(self) -> Iterator[Method[M]]:
        return iter(self._all)

    def __bool__(self) -> bool:
        return bool(self._all)

    @cached_property
    def by_type(self) -> dict[type[M], Method[M]]:
        found: dict[type[M], Method[M]] = {}
        for method in self._all:
            for cls in method.types:
                if (other := found.setdefault(cls, method)) is not method:
                    raise ConfigurationError(
                        f"{other.name} and {method.name} both take {cls.__name__}. Merge them."
                    )
        return found

    def taking(self, cls: type) -> Method[M] | None:
        """The one for this class, or else for its nearest base."""
        by_type = self.by_type
        return by_type.get(cls) or next(filter(None, map(by_type.get, cls.__mro__)), None)
