"""`ensue queues`."""

import typer

from ensue.cli import output
from ensue.cli.options import Json, ListsByDefault, Name, open_app
from ensue.cli.status import show_queues

cli = typer.Typer(cls=ListsByDefault, help="List, pause and resume queues.")


@cli.command("list")
def list_queues(context: typer.Context, json: Json = False) -> None:
    """List those that hold jobs or are paused. This is the default."""
    found = open_app(context).status()
    if json:
        output.as_json(found.queues)
    elif found.queues:
        show_queues(found)
    else:
        output.say("Every queue is empty.")


@cli.command()
def pause(context: typer.Context, name: Name) -> None:
    """Have all workers stop claiming its jobs."""
    changed = open_app(context).queues.pause(name)
    output.say(f"Paused {name}." if changed else f"{name} was paused already.")


@cli.command()
def resume(context: typer.Context, name: Name) -> None:
    """Let workers claim its jobs again."""
    changed = open_app(context).queues.resume(name)
    output.say(f"Resumed {name}." if changed else f"{name} was not paused.")
