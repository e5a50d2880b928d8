"""`ensue projections`."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, ListsByDefault, Name, Yes, confirm, open_app, own_app
from ensue.cli.progress import ProgressBar

cli = typer.Typer(cls=ListsByDefault, help="List, inspect, resume and rebuild projections.")


@cli.command("list")
def list_projections(context: typer.Context, json: Json = False) -> None:
    """List how far each has got. This is the default."""
    found = open_app(context).projections.list()
    output.listing(
        found,
        ("Name", "Status", "Position", "Lag", "Moved", "Error"),
        ((p.name, p.status, p.position, p.lag, p.updated_at, p.error) for p in found),
        empty="There are no projections.",
        json=json,
    )


@cli.command()
def show(context: typer.Context, name: Name, json: Json = False) -> None:
    """Show one in full."""
    fields = output.values_of(open_app(context).projections.get(name))
    (output.as_json if json else output.fields)(fields)


@cli.command()
def resume(context: typer.Context, name: Name, json: Json = False) -> None:
    """Have a stopped or failing one try again, at the event where it failed."""
    projections = open_app(context).projections
    failed, found = projections.get(name).error, projections.resume(name)
    said = f"{found.name} is {found.status}, so it needs no resuming."
    if failed:
        said = f"{found.name} will try again after position {found.position:,}."
    output.result(found, said, json=json)


@cli.command()
def rebuild(
    context: typer.Context,
    name: Name,
    partial: Annotated[
        bool, typer.Option("--partial", help="Even if retention has deleted events.")
    ] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Reset one, and read every event again in this process."""
    with output.prints_diverted(json), closing(ProgressBar()) as bar:
        projections = own_app(context).projections
        name = projections.get(name).name
        if not yes:
            confirm(f"Reset {name}, and build it again from the first event?")
        progress = bar.show if sys.stderr.isatty() else None
        projections.rebuild(name, progress=progress, partial=partial)
    found = projections.get(name)
    output.result(found, f"Rebuilt {name}, up to position {found.position:,}.", json=json)


@cli.command()
def remove(context: typer.Context, name: Name, yes: Yes = False, json: Json = False) -> None:
    """Forget the checkpoint of one that is no longer in the code. Its tables stay."""
    projections = open_app(context).projections
    found = projections.get(name)
    if not yes:
        confirm(f"Forget that {found.name} has read up to position {found.position:,}?")
    projections.remove(found.name)
    said = f"Removed {found.name}. Its tables are as they were."
    output.result({"removed": found.name}, said, json=json)
