"""`ensue subscriptions`."""

from datetime import datetime
from typing import Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, ListsByDefault, Name, Yes, confirm, open_app, time_option
from ensue.errors import NotFound
from ensue.wording import counted

cli = typer.Typer(cls=ListsByDefault, help="List, replay and remove subscriptions.")


@cli.command("list")
def list_subscriptions(context: typer.Context, json: Json = False) -> None:
    """List who gets which events. This is the default."""
    found = open_app(context).subscriptions.list()
    output.listing(
        found,
        ("Name", "Events", "Queue", "Priority", "Since", "Catching up at"),
        (
            (s.name, ", ".join(s.events), s.queue, s.priority, s.created_at, s.caught_up_to)
            for s in found
        ),
        empty="There are no subscriptions.",
        json=json,
    )


@cli.command()
def replay(
    context: typer.Context,
    name: Name,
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
    said = f"Workers will replay them to {name}. Follow it with: ensue subscriptions"
    output.result({"replaying": name}, said, json=json)


@cli.command()
def remove(
    context: typer.Context,
    name: Name,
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
        waiting = counted(app.jobs.count(name=names, state=states), "waiting job")
        confirm(f"Remove {what}, and cancel {'up to ' * (event is not None)}{waiting}?")
    cancelled = app.subscriptions.remove(name, event)
    said = f"Removed {what}, and cancelled {counted(cancelled, 'job')}."
    output.result({"cancelled": cancelled}, said, json=json)
    if event is None and name in app._core.handlers and not json:
        output.say("The app still has this subscriber, and will declare it again when it starts.")
