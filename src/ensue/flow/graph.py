"""The map as data."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

EdgeKind = Literal["handles", "emits", "compensation", "timeout", "failure"]
MESSAGES = ("event", "command")


class Node(Struct, frozen=True, order=True):
    id: str
    kind: str
    """event, command, listener, subscriber, task, command handler, aggregate, saga or projection"""
    name: str


class Edge(Struct, frozen=True, order=True):
    """`handles` and `failure` lead from a message to a handler, and the others the other way."""

    source: str
    target: str
    kind: EdgeKind


class FlowMap(Struct, frozen=True):
    """Everything is sorted, and nodes are referred to by id."""

    nodes: list[Node]
    edges: list[Edge]
    unhandled_events: list[str]
    unhandled_commands: list[str]
    cycles: list[list[str]]
    """Each begins and ends with the same message."""


def assemble(
    nodes: Iterable[Node], edges: Collection[Edge], bases: Collection[str], start: str | None
) -> FlowMap:
    """`bases` stand for their subclasses, so they need no handler of their own."""
    ordered, linked = sorted(nodes), sorted(edges)
    if start:
        wanted = {start, *_reach(_successors(linked), start)}
        ordered = [node for node in ordered if node.id in wanted]
        linked = [edge for edge in linked if edge.source in wanted]
    served = {*bases, *(edge.source for edge in linked if edge.kind == "handles")}
    events, commands = (
        [node.id for node in ordered if node.kind == kind and node.id not in served]
        for kind in MESSAGES
    )
    return FlowMap(ordered, linked, events, commands, _cycles(ordered, linked))


def _cycles(nodes: list[Node], edges: list[Edge]) -> list[list[str]]:
    """A shortest loop through each message that is on one. Timeouts, failures and compensations
    do not count, since they cannot make a runaway chain.
    """
    successors = _successors(edge for edge in edges if edge.kind in ("handles", "emits"))
    cycles: list[list[str]] = []
    named: set[str] = set()
    for start in (node.id for kind in MESSAGES for node in nodes if node.kind == kind):
        if start not in named and start in (came_from := _reach(successors, start)):
            loop = [start, came_from[start]]
            while loop[-1] != start:
                loop.append(came_from[loop[-1]])
            cycles.append(loop[::-1])
            named.update(loop)
    return cycles


def _successors(edges: Iterable[Edge]) -> dict[str, list[str]]:
    successors = defaultdict(list)
    for edge in edges:
        successors[edge.source].append(edge.target)
    return successors


def _reach(successors: dict[str, list[str]], start: str) -> dict[str, str]:
    """Each node that `start` leads to, and the one before it on a shortest way."""
    came_from: dict[str, str] = {}
    queue = [start]
    for source in queue:
        for target in successors.get(source, ()):
            if target not in came_from:
                came_from[target] = source
                queue.append(target)
    return came_from
