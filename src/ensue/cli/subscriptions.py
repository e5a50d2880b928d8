"""`ensue subscriptions`."""

from datetime import datetime
from typing import Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, ListsByDefault, Yes, confirm, open_app, time_option
from ensue.errors import NotFound

cli = typer.Typer(cls=ListsByDefault, help="List, replay and remove subscriptions.")


@cli.command("list")
def list_subscriptions(context: typer.Context, json: Json = False) -> None:
    """List who gets which events. This is the default."""
    found = open_app(context).subscriptions.list()
    if json:
        output.as_json(found)
    elif found:
        output.table(
            ("Name", "Events", "Queue", "Priority", "Since", "Catching up at"),
            [
                (s.name, ", ".join(s.events), s.queue, s.priority, s.created_at, s.caught_up_to)
                for s in found
            ],
        )
    else:
        output.say("There are no subscriptions.")


@cli.command()
def replay(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    after: Annotated[
        int, typer.Option(min=0, metavar="POSITION", help="Only events after this one.")
    ] = 0,
    since: Annotated[datetime | None, time_option("since", "Only events from then on.")] = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Give one subscriber past events again."""
    app, name = open_app(context), name.strip()
    if not yes:
        which = "those" if after or since else "all its"
        confirm(f"Give {name} {which} past events again, with whatever side effects it has?")
    app.subscriptions.replay(name, after=after, since=since)
    if json:
        output.as_json({"replaying": name})
    else:
        output.say(f"Workers will replay them to {name}. Follow it with: ensue subscriptions")


@cli.command()
def remove(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    event: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only its interest in this event.")
    ] = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """End a subscription, and cancel the jobs that wait for it."""
    app, name, event = open_app(context), name.strip(), event and event.strip()
    found = next((each for each in app.subscriptions.list() if each.name == name), None)
    if found is None:
        raise NotFound(f"There is no subscription {name!r}. See: ensue subscriptions")
    what = name if event is None else f"{event} from {name}"
    if not yes:
        names, states = (name, *found.aliases), ("scheduled", "blocked", "ready")
        waiting = output.counted(app.jobs.count(name=names, state=states), "waiting job")
        confirm(f"Remove {what}, and cancel {'up to ' * (event is not None)}{waiting}?")
    cancelled = app.subscriptions.remove(name, event)
    if json:
        output.as_json({"cancelled": cancelled})
        return
    output.say(f"Removed {what}, and cancelled {output.counted(cancelled, 'job')}.")
    if event is None and name in app._core.handlers:
        output.say("The app still has this subscriber, and will declare it again when it starts.")
