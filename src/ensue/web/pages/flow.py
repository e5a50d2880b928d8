"""The flow map, with what each handler has been doing."""

from typing import NamedTuple

from starlette.responses import Response

from ensue.flow.graph import MESSAGES, Node
from ensue.jobs import tallies
from ensue.jobs.tallies import Tally
from ensue.web.census import Figure
from ensue.web.layout import lay_out
from ensue.web.visit import Visit

_LETTER, _LONGEST_NAME = 7.4, 40


class Activity(NamedTuple):
    tally: Tally
    ready: Figure | None
    dead: Figure | None


class Drawn(NamedTuple):
    node: Node
    label: str
    link: str | None
    activity: Activity | None


def page(visit: Visit) -> Response:
    everything, event = visit.app.flow_map(), visit.expect("event").get("event")
    flow = visit.app.flow_map(event) if event else everything
    counts = visit.read(tallies.by_name)
    handled = {edge.target: edge.source for edge in flow.edges if edge.kind == "handles"}
    takers = {source: target.partition(":")[2] for target, source in handled.items()}
    nodes = [_draw(visit, node, counts, takers.get(node.id)) for node in flow.nodes]
    places = {node.id: index for index, node in enumerate(flow.nodes)}
    edges = tuple((places[edge.source], places[edge.target]) for edge in flow.edges)
    drawing = lay_out(tuple(map(_size, nodes)), edges)
    ready = drawing.done()
    return visit.render(
        "map",
        flow=flow,
        nodes=nodes,
        ready=ready,
        islands=drawing.result() if ready else None,
        events=[node.name for node in everything.nodes if node.kind == "event"],
        unhandled={*flow.unhandled_events, *flow.unhandled_commands},
    )


def _draw(visit: Visit, node: Node, counts: dict[str, Tally], taker: str | None) -> Drawn:
    label = node.name if len(node.name) <= _LONGEST_NAME else f"…{node.name[1 - _LONGEST_NAME :]}"
    if node.kind == "event":
        return Drawn(node, label, visit.url("/events", name=node.name), None)
    if node.kind in ("command", "listener"):
        return Drawn(node, label, taker and visit.url("/jobs", name=taker), None)
    name = node.name.rpartition(".")[0] if node.kind == "saga" else node.name
    ready, dead = (visit.census.jobs(state, names=[name]) for state in ("ready", "dead"))
    link = visit.url("/jobs", name=name, state="dead" if dead and dead.number else None)
    if node.kind == "saga":
        link = visit.url("/sagas", name=name)
    return Drawn(node, label, link, Activity(counts.get(name, Tally()), ready, dead))


def _size(drawn: Drawn) -> tuple[int, int]:
    width = round(len(drawn.label) * _LETTER) + 28
    return (width, 28) if drawn.node.kind in MESSAGES else (max(width, 172), 64)
