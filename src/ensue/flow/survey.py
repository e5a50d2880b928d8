"""Drawing the map from an app's handlers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ensue.commands.handler import CommandHandler
from ensue.errors import ConfigurationError, NotFound
from ensue.events.subscriber import Subscriber
from ensue.flow.graph import Edge, EdgeKind, FlowMap, Node, assemble
from ensue.flow.mentions import mentions
from ensue.inline.bus import Bus
from ensue.jobs.handler import Handler
from ensue.messages import Command, Event, Message, family
from ensue.methods import Method, Methods
from ensue.projections.projection import Projector
from ensue.sagas.saga import CommandFailed, Script
from ensue.sagas.steps import SagaHandler
from ensue.signatures import label, return_annotation, returned_types
from ensue.wording import suggestions

Kind = type[Message]
Output = tuple[Kind, EdgeKind]


class Step(NamedTuple):
    """A handler, or one method of a saga."""

    node: Node
    inputs: Sequence[Kind]
    outputs: Sequence[Output] = ()
    takes: Callable[[Kind], bool] | None = None
    """Whether it gets messages of a class. By default, it does for subclasses of its inputs."""
    saga: str | None = None


def survey(handlers: Iterable[Handler], bus: Bus, start: type[Event] | str | None) -> FlowMap:
    steps = [*_listeners(bus), *(s for each in dict.fromkeys(handlers) for s in _steps(each))]
    named = {cls for step in steps for cls in (*step.inputs, *(cls for cls, _ in step.outputs))}
    if isinstance(start, type) and issubclass(start, Event):
        named.add(start)
    messages = {each for cls in named - {CommandFailed} for each in _members(cls)}
    edges = {*_handling(steps, messages), *_making(steps), *_failing(steps)}
    bases = {
        _message(base).id for cls in messages for base in cls.__mro__ if base in messages - {cls}
    }
    return assemble(
        {*(step.node for step in steps), *map(_message, messages)},
        edges,
        {*bases, _message(Event).id, _message(Command).id},
        None if start is None else _message(_chosen(start, messages)).id,
    )


def _listeners(bus: Bus) -> Iterator[Step]:
    seen: Counter[str] = Counter()
    for each in bus._in_order():
        seen[name := label(each.fn)] += 1
        yield Step(_node("listener", name + f" ({seen[name]})" * (seen[name] > 1)), each.types)


def _steps(handler: Handler) -> Iterator[Step]:
    node = _node(handler.kind, handler.name)
    outputs: list[Output] = [(cls, "emits") for cls in _returned(handler.fn)]
    if isinstance(handler, SagaHandler):
        script = handler.script
        roles = script.starters, script.handlers
        for method in (method for methods in roles for method in methods):
            node = _node("saga", f"{handler.name}.{method.fn.__name__}")
            takes = partial(_is_chosen, roles, method)
            yield Step(node, method.types, list(_saga_outputs(script, method)), takes, handler.name)
    elif isinstance(handler, Subscriber):
        yield Step(node, handler.types, outputs)
    elif isinstance(handler, CommandHandler):
        yield Step(node, [handler.command], outputs, lambda cls: cls is handler.command)
    elif isinstance(handler, Projector):
        yield Step(node, list(handler.methods.by_type))
    elif outputs:
        yield Step(node, (), outputs)


def _is_chosen(roles: Iterable[Methods[Event]], method: Method[Event], cls: Kind) -> bool:
    return any(methods.taking(cls) is method for methods in roles)


def _saga_outputs(script: Script, method: Method[Event]) -> Iterator[Output]:
    """What a saga's method sends: what its annotation says it returns, and what its code names.

    A named class that is not passed straight to `on_abort` or `timeout` is `loose`: it may have
    been made on an earlier line or by a helper, so its use is inferred from the method's calls.
    """
    returned, found = _returned(method.bound), mentions(method.fn, script.cls)
    annotated = bool(returned) or return_annotation(method.bound) is type(None)
    yield from ((cls, "emits") for cls in returned)
    for cls, verb in found.messages:
        loose = verb is None and not issubclass(cls, (*returned, *method.types))
        if issubclass(cls, Command):
            if verb == "on_abort" or (loose and annotated and "on_abort" in found.verbs):
                yield cls, "compensation"
            elif loose and not annotated:
                yield cls, "emits"
        elif verb == "timeout" or (
            loose and "timeout" in found.verbs and script.handlers.taking(cls)
        ):
            yield cls, "timeout"
        elif loose and not annotated:
            yield cls, "emits"


def _handling(steps: Sequence[Step], messages: set[Kind]) -> Iterator[Edge]:
    made = [(step, cls, kind) for step in steps for cls, kind in step.outputs]
    timeouts = {cls for _, cls, kind in made if kind == "timeout"}
    timeouts -= {each for _, cls, kind in made if kind == "emits" for each in _members(cls)}
    timers = {(step.saga, cls) for step, cls, kind in made if kind == "timeout"}
    for step in steps:
        for cls in messages:
            # A timeout is not published, so one who takes only its base class never sees it.
            unseen = cls in timeouts and cls not in step.inputs and (step.saga, cls) not in timers
            takes = step.takes(cls) if step.takes else issubclass(cls, tuple(step.inputs))
            if takes and not unseen:
                yield Edge(_message(cls).id, step.node.id, "handles")


def _making(steps: Sequence[Step]) -> Iterator[Edge]:
    for step in steps:
        for cls, kind in step.outputs:
            for each in _members(cls) if kind == "emits" else [cls]:
                if each is not CommandFailed:
                    yield Edge(step.node.id, _message(each).id, kind)


def _failing(steps: Sequence[Step]) -> Iterator[Edge]:
    """CommandFailed is never published: it comes to a saga from its own commands."""
    for catcher in (step for step in steps if step.saga and CommandFailed in step.inputs):
        for edge in _making([step for step in steps if step.saga == catcher.saga]):
            if edge.kind == "emits" and edge.target.startswith("command:"):
                yield Edge(edge.target, catcher.node.id, "failure")


def _returned(fn: Callable[..., object]) -> tuple[Kind, ...]:
    return tuple(cls for cls in returned_types(fn) if issubclass(cls, Event | Command))


def _members(cls: Kind) -> list[Kind]:
    """Our own bases stand alone, or the map would hold whatever happens to be imported."""
    return [cls] if cls in (Event, Command) else list(family(cls))


def _chosen(start: object, messages: set[Kind]) -> Kind:
    if isinstance(start, type) and issubclass(start, Event):
        return start
    if not isinstance(start, str):
        raise ConfigurationError(f"flow_map() takes an Event class or a name, not {start!r}.")
    ordered = sorted(messages, key=_message)
    known = {name: cls for cls in ordered for name in cls.__ensue__.names}
    folded = {name.lower(): cls for name, cls in known.items()}
    if found := known.get(start.strip()) or folded.get(start.strip().lower()):
        return found
    raise NotFound(
        f"No handler takes or returns {start!r}. The map has: {suggestions(start, known)}."
    )


def _message(cls: Kind) -> Node:
    return _node("event" if issubclass(cls, Event) else "command", cls.__ensue__.name)


def _node(kind: str, name: str) -> Node:
    name = name if name.isprintable() else ascii(name)[1:-1]
    return Node(f"{kind}:{name}", kind, name)
