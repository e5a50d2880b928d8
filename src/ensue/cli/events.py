"""`ensue events`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ensue.cli import output
from ensue.cli.options import (
    Before,
    Id,
    Json,
    Limit,
    ListsByDefault,
    Several,
    open_app,
    read_id,
    split,
)

if TYPE_CHECKING:
    from ensue.events.namespace import EventRecord

cli = typer.Typer(cls=ListsByDefault, help="List and inspect published events.")


@cli.command("list")
def list_events(
    context: typer.Context,
    name: Annotated[Several, typer.Option("--name", metavar="NAME", help="A stored name.")] = None,
    stream: Annotated[
        str | None, typer.Option(metavar="NAME:KEY", help="Of one aggregate, as in Shipment:A-1.")
    ] = None,
    limit: Limit = 100,
    before: Before = None,
    json: Json = False,
) -> None:
    """List events, the newest first. This is the default."""
    older_than = None if before is None else read_id(before, "event")
    found = open_app(context).events.list(
        type=split(name), stream=stream and stream.strip(), limit=limit + 1, before=older_than
    )
    events = found[:limit]
    output.listing(
        [_fields(event) for event in events],
        ("Id", "Name", "Time", "Position", "Stream", "Data"),
        ((e.id, e.name, e.time, e.position or "unrouted", e.stream, e.data) for e in events),
        empty="No events match.",
        json=json,
        more=f"--before {events[-1].id}" if found[limit:] else None,
    )


@cli.command()
def show(context: typer.Context, event_id: Id, json: Json = False) -> None:
    """Show one event in full."""
    fields = _fields(open_app(context).events.get(read_id(event_id, "event")))
    (output.as_json if json else output.fields)(fields)


def _fields(record: "EventRecord") -> dict[str, object]:
    """Without the decoded event, which repeats its data and depends on having the app."""
    return output.values_of(record, without="event")
