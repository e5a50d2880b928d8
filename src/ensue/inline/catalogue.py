"""Which hooks are offered, and what is attached to them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ensue.errors import ConfigurationError
from ensue.inline.callbacks import Callback, check_hook_name
from ensue.signatures import is_async, label

Kind = Literal["action", "filter"]


@dataclass(frozen=True)
class Attached:
    """One callback, as the catalogue lists it."""

    name: str
    order: int
    is_async: bool
    is_bridge: bool


@dataclass(frozen=True)
class HookInfo:
    """One hook. Its `kind` is None if nobody has declared it."""

    name: str
    kind: Kind | None = None
    description: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    callbacks: tuple[Attached, ...] = ()


def declaration(kind: Kind, name: str, description: str, arguments: Mapping[str, str]) -> HookInfo:
    if check_hook_name(name) == "all":
        raise ConfigurationError('The hook "all" stands for every hook. Declare another name.')
    if not isinstance(arguments, Mapping) or not all(
        isinstance(text, str) for text in (description, *arguments, *arguments.values())
    ):
        raise ConfigurationError(
            f"Declare {name!r} with a description, then a dict of each argument's name and "
            'meaning, as in {"user_id": "The new user."}.'
        )
    if kind == "filter" and not arguments:
        raise ConfigurationError(f"The filter {name!r} needs an argument: the value it filters.")
    return HookInfo(name, kind, description, dict(arguments))


def check_fits(declared: HookInfo, callback: Callback) -> None:
    if callback.needs > len(declared.arguments):
        raise ConfigurationError(
            f"{label(callback.fn)} needs more arguments ({callback.needs}) than the "
            f"{declared.kind} {declared.name}({', '.join(declared.arguments)}) offers. "
            "Remove its extra parameters, or give them defaults."
        )


def with_callbacks(hook: HookInfo, callbacks: Iterable[Callback]) -> HookInfo:
    attached = tuple(
        Attached(_full_name(each), each.order, is_async(each.fn), each.bridged_to is not None)
        for each in callbacks
    )
    return replace(hook, arguments=dict(hook.arguments), callbacks=attached)


def _full_name(callback: Callback) -> str:
    module = getattr(getattr(callback.fn, "func", callback.fn), "__module__", None)
    return f"{module}.{label(callback.fn)}" if module else label(callback.fn)
