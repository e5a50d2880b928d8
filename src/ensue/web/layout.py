"""Placing the flow map's nodes and edges, with Graphviz. It gets sizes, and none of the text."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from subprocess import SubprocessError, run
from threading import Lock, Thread
from typing import NamedTuple

from msgspec import json
from pygraphviz import AGraph  # type: ignore[import-untyped]

_POINTS_PER_INCH, _MARGIN = 72, 12
_WIDEST = 1300
"""Pixels. A wider island flows from left to right, so that its many branches go down the page."""
_FEW_EDGES = 80
_TIMEOUT = 60
_graphviz = Lock()
"""Graphviz keeps its state in globals."""
_one_process = Lock()

Pairs = Sequence[tuple[int, int]]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Island(NamedTuple):
    """A connected part of the map: a box by each node's index, and an SVG path by each edge's."""

    width: int
    height: int
    boxes: dict[int, Box]
    paths: dict[int, str]


@lru_cache(maxsize=64)
def lay_out(sizes: Pairs, edges: Pairs) -> Future[list[Island] | None]:
    """An edge joins two nodes by their places in `sizes`. It gives None for a map too tangled."""
    drawing: Future[list[Island] | None] = Future()
    if len(edges) <= _FEW_EDGES:
        with _graphviz:
            drawing.set_result(_islands(sizes, edges))
    else:
        Thread(target=lambda: drawing.set_result(_in_subprocess(sizes, edges)), daemon=True).start()
    return drawing


def _in_subprocess(sizes: Pairs, edges: Pairs) -> list[Island] | None:
    """Graphviz holds the GIL and cannot be stopped, so a large map gets a process of its own."""
    command, question = [sys.executable, "-P", __file__], json.encode((sizes, edges))
    with _one_process, suppress(SubprocessError, OSError):
        answer = run(command, input=question, capture_output=True, timeout=_TIMEOUT, check=True)
        return json.decode(answer.stdout, type=list[Island])
    return None


def _islands(sizes: Pairs, edges: Pairs) -> list[Island]:
    """The largest first."""
    joined = {node: {node} for node in range(len(sizes))}
    for source, target in edges:
        if joined[source] is not joined[target]:
            joined |= dict.fromkeys(both := joined[source] | joined[target], both)
    islands = []
    for nodes in sorted({min(each): each for each in joined.values()}.values(), key=len)[::-1]:
        own = {node: sizes[node] for node in sorted(nodes)}
        links = {place: edge for place, edge in enumerate(edges) if edge[0] in nodes}
        island = _place(own, links, "TB")
        if island.width > _WIDEST:
            island = min(island, _place(own, links, "LR"), key=lambda each: each.width)
        islands.append(island)
    return islands


def _place(
    sizes: dict[int, tuple[int, int]], edges: dict[int, tuple[int, int]], direction: str
) -> Island:
    graph = AGraph(directed=True, strict=False, rankdir=direction, nodesep=0.2, ranksep=0.4)
    if len(edges) > _FEW_EDGES:  # or its search for a tidier picture takes minutes
        graph.graph_attr.update(nslimit=0.2, nslimit1=1, mclimit=0.1, splines="polyline")
    for node, (width, height) in sizes.items():
        size = {"width": width / _POINTS_PER_INCH, "height": height / _POINTS_PER_INCH}
        graph.add_node(node, label="", shape="box", **size)
    for place, edge in edges.items():
        graph.add_edge(*edge, key=str(place), arrowsize=0.7)
    graph.layout("dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))
    centres = {node: graph.get_node(node).attr["pos"] for node in sizes}
    curves = {at: graph.get_edge(*edge, key=str(at)).attr["pos"] for at, edge in edges.items()}
    graph.close()

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.split(",")[-2:])
        return round(x - left + _MARGIN, 1), round(top - y + _MARGIN, 1)

    def box(node: int) -> Box:
        (x, y), (width, height) = point(centres[node]), sizes[node]
        return Box(round(x - width / 2, 1), round(y - height / 2, 1), width, height)

    def path(curve: str) -> str:
        tip, start, *controls = ("{} {}".format(*point(each)) for each in curve.split())
        return f"M{start} C{' '.join(controls)} L{tip}"

    return Island(
        round(right - left + 2 * _MARGIN),
        round(top - bottom + 2 * _MARGIN),
        {node: box(node) for node in sizes},
        {place: path(curve) for place, curve in curves.items()},
    )


if __name__ == "__main__":
    asked = json.decode(sys.stdin.buffer.read(), type=tuple[Pairs, Pairs])
    sys.stdout.buffer.write(json.encode(_islands(*asked)))
