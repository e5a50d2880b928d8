"""The map as text. Every name in it is printable, and is escaped here for its format."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import to_builtins

from ensue.flow.graph import MESSAGES, Edge, FlowMap, Node

Escape = Callable[[str], str]

_HEADINGS = ("When", "Handler", "Kind", "Leads to")
_SHAPES = {"event": '(["{}"])', "command": '[/"{}"/]', "projection": '[("{}")]'}
_PLAIN_EDGES = ("handles", "emits")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$!@:]|(?<![^\W_])_|_(?![^\W_])")


def table(flow: FlowMap) -> str:
    rows = [_HEADINGS, *_rows(flow, str)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return _paragraphs(lines, list(_flags(flow, str)))


def markdown(flow: FlowMap) -> str:
    escape = partial(_MARKUP.sub, r"\\\g<0>")
    rows = [_HEADINGS, ("-",) * len(_HEADINGS), *_rows(flow, escape)]
    return _paragraphs(
        ["# Flow map"],
        [f"| {' | '.join(row)} |" for row in rows],
        [f"- {flag}" for flag in _flags(flow, escape)],
        [f"```mermaid\n{mermaid(flow)}```"],
    )


def mermaid(flow: FlowMap) -> str:
    ids = {node.id: _mermaid_id(node) for node in flow.nodes}
    lines = []
    for node in flow.nodes:
        text = re.sub(r"[^A-Za-z0-9 ._-]|\b_|_\b", lambda found: f"#{ord(found[0])};", node.name)
        lines.append(ids[node.id] + _SHAPES.get(node.kind, '["{}"]').format(text))
    for edge in flow.edges:
        arrow = "-->" if edge.kind in _PLAIN_EDGES else f"-.->|{edge.kind}|"
        lines.append(f"{ids[edge.source]} {arrow} {ids[edge.target]}")
    for name, colour, flagged in (
        ("unhandled", "#c80", [*flow.unhandled_events, *flow.unhandled_commands]),
        ("cycle", "#c00", sorted({each for cycle in flow.cycles for each in cycle})),
    ):
        if flagged:
            lines.append(f"classDef {name} stroke:{colour},stroke-width:3px")
            lines.append(f"class {','.join(ids[each] for each in flagged)} {name}")
    return _paragraphs(["flowchart LR", *(f"    {line}" for line in lines)])


def as_json(flow: FlowMap) -> str:
    return json.dumps(to_builtins(flow), indent=2) + "\n"


FORMATS = {"table": table, "markdown": markdown, "mermaid": mermaid, "json": as_json}


def _rows(flow: FlowMap, escape: Escape) -> Iterator[tuple[str, str, str, str]]:
    """One for each message and handler of it: events, then commands, then tasks."""
    nodes = {node.id: node for node in flow.nodes}
    leaving = defaultdict(list)
    for edge in flow.edges:
        leaving[edge.source].append(edge)

    def named(node_id: str, edge: Edge) -> str:
        return escape(nodes[node_id].name) + f" ({edge.kind})" * (edge.kind not in _PLAIN_EDGES)

    def row(when: str, handler: Node) -> tuple[str, str, str, str]:
        made = ", ".join(named(edge.target, edge) for edge in leaving[handler.id])
        return when, escape(handler.name), handler.kind, made

    for message in (node for kind in MESSAGES for node in flow.nodes if node.kind == kind):
        yield from (row(named(message.id, e), nodes[e.target]) for e in leaving[message.id])
        if not leaving[message.id]:
            yield escape(message.name), "", "", ""
    reached = {edge.target for edge in flow.edges}
    for node in flow.nodes:
        if node.kind not in MESSAGES and node.id not in reached:
            yield row("", node)


def _flags(flow: FlowMap, escape: Escape) -> Iterator[str]:
    names = {node.id: escape(node.name) for node in flow.nodes}
    yield from (f"Nobody handles the event {names[each]}." for each in flow.unhandled_events)
    yield from (f"The command {names[each]} has no handler." for each in flow.unhandled_commands)
    yield from (f"Cycle: {' → '.join(names[each] for each in cycle)}" for cycle in flow.cycles)


def _mermaid_id(node: Node) -> str:
    """Made from the name, so that a new node changes no other line of a committed map."""
    if re.fullmatch(r"[A-Za-z0-9_]+", node.name):
        return f"{node.kind.split()[-1]}_{node.name}"
    return f"n{hashlib.sha256(node.id.encode()).hexdigest()[:10]}"


def _paragraphs(*paragraphs: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"
