"""`ensue schedules`."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, Limit, ListsByDefault, Name, open_app

if TYPE_CHECKING:
    from ensue.schedules.records import Schedule

cli = typer.Typer(cls=ListsByDefault, help="List, pause, resume, run and remove schedules.")


@cli.command("list")
def list_schedules(
    context: typer.Context,
    limit: Limit = 100,
    after: Annotated[str, typer.Option(metavar="NAME", help="Those after this name.")] = "",
    json: Json = False,
) -> None:
    """List schedules by name. This is the default."""
    found = open_app(context).schedules.list(limit=limit + 1, after=after)
    page = found[:limit]
    output.listing(
        page,
        ("Name", "Task", "When", "State", "Next run", "Last outcome", "Skipped"),
        ((s.name, s.task, _when(s), s.state, s.next_run, s.last_outcome, s.skipped) for s in page),
        empty="There are no schedules.",
        json=json,
        more=f"--after {page[-1].name!r}" if found[limit:] else None,
    )


@cli.command()
def show(
    context: typer.Context,
    name: Name,
    runs: Annotated[int, typer.Option("--next", min=0, help="How many runs to list.")] = 5,
    json: Json = False,
) -> None:
    """Show one schedule in full, with its next runs."""
    schedule = open_app(context).schedules.get(name)
    values, upcoming = output.values_of(schedule), schedule.upcoming(runs)
    if json:
        output.as_json(values | {"upcoming": upcoming})
    else:
        output.fields(values | {f"run {n}": time for n, time in enumerate(upcoming, 1)})


@cli.command()
def pause(context: typer.Context, name: Name) -> None:
    """Stop a schedule until it is resumed."""
    output.say(f"{open_app(context).schedules.pause(name).name} is paused.")


@cli.command()
def resume(context: typer.Context, name: Name) -> None:
    """Let a paused schedule go on from its next tick."""
    schedule = open_app(context).schedules.resume(name)
    following = f" It next runs at {output.moment(schedule.next_run)}." if schedule.next_run else ""
    output.say(f"{schedule.name} is {schedule.state}.{following}")


@cli.command()
def run(context: typer.Context, name: Name) -> None:
    """Enqueue a schedule's job now. Its next tick stays where it is."""
    job = open_app(context).schedules.run_now(name)
    if job.duplicate:
        output.complain(f"Job {job.id} of this schedule has not finished. Wait, or cancel it.")
        raise typer.Exit(1)
    output.say(f"Enqueued job {job.id}.")


@cli.command()
def remove(context: typer.Context, name: Name) -> None:
    """Remove a schedule that is not in the code. Its jobs stay."""
    schedules = open_app(context).schedules
    schedule = schedules.get(name)
    schedules.remove(schedule.name)
    output.say(f"Removed {schedule.name}.")


def _when(schedule: "Schedule") -> str:
    if schedule.every:
        return f"every {timedelta(seconds=schedule.every)}"
    return f"{schedule.cron} ({schedule.timezone})"
