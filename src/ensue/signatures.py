"""What a handler's definition says: its name, what it accepts and what it returns."""

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, SimpleNamespace, UnionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

from ensue.errors import ConfigurationError
from ensue.messages import Message, family

M = TypeVar("M", bound=Message)
Function = Callable[..., Any]

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


class UnresolvedAnnotation(ConfigurationError):
    """An annotation uses a name that is not defined, or not yet."""


def handler_name(fn: Function) -> str:
    """The function's own name, or `Class.method` for a bound method."""
    name = getattr(fn, "__name__", None)
    if not isinstance(name, str) or name == "<lambda>":
        raise ConfigurationError(f"{label(fn)} has no name to be stored under. Pass name=.")
    if inspect.ismethod(fn):
        owner = fn.__self__ if isinstance(fn.__self__, type) else type(fn.__self__)
        return f"{owner.__name__}.{name}"
    return name


def label(fn: Function) -> str:
    """What to call any callable in an error. Its repr could show the secrets bound to it."""
    named = (getattr(layer, "__qualname__", None) for layer in _layers(fn))
    return next(filter(None, named), type(fn).__name__).rpartition("<locals>.")[2]


def is_async(fn: Function) -> bool:
    """Whether `fn`, or anything that it wraps, is an `async def`."""
    return any(map(inspect.iscoroutinefunction, _layers(fn)))


def signature_of(fn: Function) -> inspect.Signature:
    """The signature, with its annotations left unevaluated."""
    try:
        return _signature(fn)
    except (TypeError, ValueError):
        raise ConfigurationError(
            f"{label(fn)} cannot be a handler: it has no signature. Pass a function."
        ) from None


def can_take(fn: Function, arguments: int) -> bool:
    """Whether it can be called with that many positional arguments and nothing else."""
    try:
        signature_of(fn).bind(*range(arguments))
    except TypeError:
        return False
    return True


def accepted_types(fn: Function, base: type[M], on: Any = None) -> tuple[type[M], ...]:
    """The subclasses of `base` selected by `on`, or else by the first parameter's annotation."""
    kind = base.__name__
    cure = f"Annotate its first parameter with a subclass of {kind} or a union, or pass on=."
    first = next(iter(signature_of(fn).parameters.values()), None)
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        raise ConfigurationError(f"{label(fn)} needs a positional parameter for the {kind}.")
    if on is None:
        if first.annotation is first.empty:
            if first.name == "self":
                cure = "Register the method of an instance, not the function in the class."
            raise ConfigurationError(f"{label(fn)} does not say which {kind} it takes. {cure}")
        on = evaluate(fn, first.annotation)
    selected = tuple(dict.fromkeys(get_origin(each) or each for each in _alternatives(on)))
    if not selected:
        raise ConfigurationError(f"The on= of {label(fn)} is empty. Name at least one {kind}.")
    for each in selected:
        if not (isinstance(each, type) and issubclass(each, base)):
            shown = each.__name__ if isinstance(each, type) else f"a {type(each).__name__} value"
            raise ConfigurationError(f"{label(fn)} takes {shown}, which is no {kind} class. {cure}")
    return selected


def returned_types(fn: Function) -> tuple[type[Message], ...]:
    """The message classes anywhere in the return annotation."""
    return tuple(dict.fromkeys(_messages_in(return_annotation(fn))))


def return_annotation(fn: Function) -> Any:
    """The evaluated return annotation. It only informs, so one that cannot be read is `Any`."""
    try:
        return evaluate(fn, signature_of(fn).return_annotation)
    except ConfigurationError:
        return Any


def evaluate(fn: Function, annotation: Any) -> Any:
    """Evaluate one annotation of `fn`, so that the others may use type-checking-only imports."""
    if annotation is inspect.Parameter.empty:
        return Any
    function = _definition(fn)
    scopes = (function.__globals__, _local_names(function)) if function else ({}, {})
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, *scopes, include_extras=True)["hint"]
    except (NameError, AttributeError) as error:
        raise UnresolvedAnnotation(
            f"Cannot resolve the annotation {annotation!r} of {label(fn)}: {error}. Define or "
            "import it at the top level of the module, outside `if TYPE_CHECKING`."
        ) from None
    except (SyntaxError, TypeError) as error:
        raise ConfigurationError(
            f"The annotation {annotation!r} of {label(fn)} is not a type: {error}."
        ) from None


def remember_scope(fn: Function) -> None:
    """Keep the local names that `fn`'s annotations use, for after its definer has returned."""
    if function := _definition(fn):
        _local_names(function)


def _local_names(function: FunctionType) -> dict[str, Any]:
    """For a function defined inside another: the outer one's names that its annotations use."""
    if "<locals>" not in function.__qualname__:
        return {}

    def encloses(scope: str) -> bool:
        return function.__qualname__.startswith(f"{scope}.<locals>.")

    used = set(re.findall(r"\w+", _annotation_text(function)))
    kept: dict[str, Any] = vars(function).setdefault("__ensue_scope__", {})
    running = False
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is function.__globals__ and encloses(frame.f_code.co_qualname):
            running = True
            for name in used.intersection(frame.f_locals):
                kept.setdefault(name, frame.f_locals[name])
        frame = frame.f_back
    if running:
        return kept
    # The defining call is over or on another thread, but message classes can still be found.
    neighbours = {
        cls.__name__: cls
        for cls in sorted(family(Message), key=lambda cls: cls.__ensue__.sequence)
        if cls.__module__ == function.__module__
        and encloses(cls.__qualname__.rpartition(".<locals>.")[0])
    }
    return neighbours | kept


def _annotation_text(function: FunctionType) -> str:
    signature = signature_of(function)
    annotations = [parameter.annotation for parameter in signature.parameters.values()]
    return repr([*annotations, signature.return_annotation])


def _layers(fn: Any) -> Iterator[Any]:
    """`fn`, then whatever it wraps, down to the function that was written."""
    yield fn
    if isinstance(fn, functools.partial):
        yield from _layers(fn.func)
    elif inspect.ismethod(fn):
        yield from _layers(fn.__func__)
    elif hasattr(fn, "__wrapped__"):
        yield from _layers(fn.__wrapped__)
    elif callable(fn) and inspect.isfunction(type(fn).__call__):
        yield from _layers(type(fn).__call__)


def _definition(fn: Function) -> FunctionType | None:
    *_, innermost = _layers(fn)
    return innermost if inspect.isfunction(innermost) else None


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if isinstance(annotation, list | tuple | set | frozenset):
        members = tuple(annotation)
    elif origin in (typing.Union, UnionType):
        members = get_args(annotation)
    elif origin is Annotated:
        members = get_args(annotation)[:1]
    elif type(annotation).__name__ == "TypeAliasType":  # From a `type` statement.
        members = (annotation.__value__,)
    else:
        yield annotation
        return
    for member in members:
        yield from _alternatives(member)


def _messages_in(annotation: Any, within: tuple[Any, ...] = ()) -> Iterator[type[Message]]:
    for each in _alternatives(annotation):
        cls = get_origin(each) or each
        if isinstance(cls, type) and issubclass(cls, Message):
            yield cls
        elif each not in within:  # An alias can contain itself.
            yield from _messages_in(get_args(each), (*within, each))
