"""Placing the flow map's nodes and edges, with Graphviz. It gets sizes, and none of the text."""

from collections.abc import Sequence
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

from pygraphviz import AGraph  # type: ignore[import-untyped]

_POINTS, _MARGIN = 72, 12
_graphviz = Lock()
"""It keeps its state in globals."""


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Layout(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    paths: list[str]
    """In SVG's notation."""


@lru_cache(maxsize=64)
def lay_out(sizes: Sequence[tuple[int, int]], edges: Sequence[tuple[int, int]]) -> Layout:
    """An edge joins two nodes by their places in `sizes`."""
    with _graphviz:
        graph = AGraph(directed=True, strict=False, nodesep=0.25, ranksep=0.45)
        # Unbounded, its search for fewer crossings takes seconds on a large map.
        graph.graph_attr.update(nslimit=2, mclimit=0.5, pack=16, packmode="array_t2")
        for index, (width, height) in enumerate(sizes):
            graph.add_node(
                index, label="", shape="box", width=width / _POINTS, height=height / _POINTS
            )
        for key, (source, target) in enumerate(edges):
            graph.add_edge(source, target, key=str(key), arrowsize=0.7)
        graph.layout("dot")
        left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))
        centres = [graph.get_node(index).attr["pos"] for index in range(len(sizes))]
        curves = [graph.get_edge(*edge, key=str(key)).attr["pos"] for key, edge in enumerate(edges)]
        graph.close()

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.split(",")[-2:])
        return round(x - left + _MARGIN, 1), round(top - y + _MARGIN, 1)

    def path(curve: str) -> str:
        tip, start, *controls = ("{} {}".format(*point(each)) for each in curve.split())
        return f"M{start} C{' '.join(controls)} L{tip}"

    boxes = [
        Box(x - width / 2, y - height / 2, width, height)
        for (x, y), (width, height) in zip(map(point, centres), sizes, strict=True)
    ]
    return Layout(
        right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN, boxes, [*map(path, curves)]
    )
