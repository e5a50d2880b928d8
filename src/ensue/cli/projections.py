"""`ensue projections`."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, ListsByDefault, Yes, confirm, open_app, own_app
from ensue.cli.progress import ProgressBar

cli = typer.Typer(cls=ListsByDefault, help="List, inspect, resume and rebuild projections.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@cli.command("list")
def list_projections(context: typer.Context, json: Json = False) -> None:
    """List how far each has got. This is the default."""
    found = open_app(context).projections.list()
    if json:
        output.as_json(found)
    elif found:
        output.table(
            ("Name", "Status", "Position", "Lag", "Moved", "Error"),
            [(p.name, p.status, p.position, p.lag, p.updated_at, p.error) for p in found],
        )
    else:
        output.say("There are no projections.")


@cli.command()
def show(context: typer.Context, name: Name, json: Json = False) -> None:
    """Show one in full."""
    found = open_app(context).projections.get(name)
    fields = {field: getattr(found, field) for field in found.__struct_fields__}
    (output.as_json if json else output.fields)(fields)


@cli.command()
def resume(context: typer.Context, name: Name, json: Json = False) -> None:
    """Have a stopped or failing one try again, at the event where it failed."""
    projections = open_app(context).projections
    failed, found = projections.get(name).error, projections.resume(name)
    if json:
        output.as_json(found)
    elif failed:
        output.say(f"{found.name} will try again after position {found.position:,}.")
    else:
        output.say(f"{found.name} is {found.status}, so it needs no resuming.")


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
    with output.reserved(json), closing(ProgressBar()) as bar:
        projections = own_app(context).projections
        name = projections.get(name).name
        if not yes:
            confirm(f"Reset {name}, and build it again from the first event?")
        progress = bar.show if sys.stderr.isatty() else None
        projections.rebuild(name, progress=progress, partial=partial)
    found = projections.get(name)
    if json:
        output.as_json(found)
    else:
        output.say(f"Rebuilt {name}, up to position {found.position:,}.")


@cli.command()
def remove(context: typer.Context, name: Name, yes: Yes = False, json: Json = False) -> None:
    """Forget the checkpoint of one that is no longer in the code. Its tables stay."""
    projections = open_app(context).projections
    found = projections.get(name)
    if not yes:
        confirm(f"Forget that {found.name} has read up to position {found.position:,}?")
    projections.remove(found.name)
    if json:
        output.as_json({"removed": found.name})
    else:
        output.say(f"Removed {found.name}. Its tables are as they were.")
