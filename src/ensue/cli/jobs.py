"""`ensue jobs`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, ListsByDefault, Yes, confirm, open_app, split
from ensue.errors import ConfigurationError, InvalidState, NotFound

if TYPE_CHECKING:
    from ensue.app import App
    from ensue.jobs.filters import Filters
    from ensue.jobs.records import Job

cli = typer.Typer(cls=ListsByDefault, help="List, inspect, retry and cancel jobs.")

Id = Annotated[str, typer.Argument(metavar="ID")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...")]
States = Annotated[
    list[str] | None,
    typer.Option(
        "--state",
        metavar="STATE",
        help="scheduled, blocked, ready, running, succeeded, dead or cancelled.",
    ),
]
Names = Annotated[
    list[str] | None, typer.Option("--name", metavar="NAME", help="A handler's stored name.")
]
Queues = Annotated[list[str] | None, typer.Option("--queue", metavar="NAME", help="In this queue.")]
Groups = Annotated[list[str] | None, typer.Option("--group", metavar="NAME", help="In this group.")]
Search = Annotated[str | None, typer.Option(help="Text in the name, arguments or error.")]

_UNFINISHED = ("scheduled", "blocked", "ready", "running")


@cli.command("list")
def list_jobs(
    context: typer.Context,
    state: States = None,
    name: Names = None,
    queue: Queues = None,
    group: Groups = None,
    search: Search = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 100,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Older than this job.")] = None,
    json: Json = False,
) -> None:
    """List jobs, the newest first. This is the default."""
    filters = _filters(state, name, queue, group, search)
    older_than = None if before is None else _id(before)
    found = open_app(context).jobs.list(limit=limit + 1, before=older_than, **filters)
    jobs = found[:limit]
    if json:
        output.as_json(jobs)
    elif jobs:
        output.table(
            ("Id", "Name", "State", "Queue", "Attempts", "Due", "Arguments", "Error"),
            [(j.id, j.name, j.state, j.queue, j.attempts, j.run_at, j.args, j.error) for j in jobs],
        )
    else:
        output.say("No jobs match.")
    if len(found) > limit and not json:
        output.say(f"There are more: add --before {jobs[-1].id}, or raise --limit.")


@cli.command()
def show(context: typer.Context, job_id: Id, json: Json = False) -> None:
    """Show one job in full."""
    job = open_app(context).jobs.get(_id(job_id))
    if json:
        output.as_json(job)
    else:
        hidden = "payload" if job.args or job.payload == "{}" else "args"
        output.fields({f: getattr(job, f) for f in job.__struct_fields__ if f != hidden})


@cli.command()
def log(context: typer.Context, job_id: Id, json: Json = False) -> None:
    """Show what happened to a job, and what its handler logged."""
    entries = open_app(context).jobs.log(_id(job_id))
    if json:
        output.as_json(entries)
        return
    for entry in entries:
        kind = entry.level.lower() if entry.kind == "log" else entry.kind
        output.entry(f"{output.moment(entry.time)}  {kind:<11}  {entry.message}")


@cli.command()
def retry(
    context: typer.Context,
    ids: Ids = None,
    state: States = None,
    name: Names = None,
    queue: Queues = None,
    group: Groups = None,
    search: Search = None,
    yes: Yes = False,
) -> None:
    """Run jobs again. Filters choose dead letters, unless --state says otherwise."""
    filters = _filters(state, name, queue, group, search)
    _require_one_choice(ids, filters)
    app = open_app(context)
    if ids:
        _change_each(ids, app.jobs.retry)
        return
    states = ("dead", "cancelled", "scheduled") if state else ("dead",)
    if not yes:
        _ask("Retry", app, filters, states)
    output.say(f"Retried {output.counted(app.jobs.retry_all(**filters), 'job')}.")


@cli.command()
def cancel(
    context: typer.Context,
    ids: Ids = None,
    state: States = None,
    name: Names = None,
    queue: Queues = None,
    group: Groups = None,
    search: Search = None,
    yes: Yes = False,
) -> None:
    """Cancel jobs. Filters choose unfinished ones, unless --state says otherwise."""
    filters = _filters(state, name, queue, group, search)
    _require_one_choice(ids, filters)
    app = open_app(context)
    if ids:
        _change_each(ids, app.jobs.cancel)
        return
    states = (*_UNFINISHED, "dead") if state else _UNFINISHED
    if not yes:
        _ask("Cancel", app, filters, states)
    output.say(f"Cancelled {output.counted(app.jobs.cancel_all(**filters), 'job')}.")


def _id(given: str) -> int:
    from ensue.jobs.filters import check_id

    return check_id(given, "job")


def _filters(
    state: list[str] | None,
    name: list[str] | None,
    queue: list[str] | None,
    group: list[str] | None,
    search: str | None,
) -> "Filters":
    return {
        "state": split(state),
        "name": name or None,
        "queue": split(queue),
        "group": group or None,
        "search": (search or "").strip() or None,
    }


def _require_one_choice(ids: list[str] | None, filters: "Filters") -> None:
    """An empty shell variable must not come to mean every job."""
    if bool(ids) == any(filters.values()):
        raise ConfigurationError(
            "Give either job ids or filters (--state, --name, --queue, --group, --search)."
        )


def _change_each(ids: list[str], change: Callable[[int], "Job"]) -> None:
    refused = False
    for job_id in dict.fromkeys(map(_id, split(ids) or ())):
        try:
            job = change(job_id)
        except (NotFound, InvalidState) as error:
            output.complain(error)
            refused = True
        else:
            state = "running, and is asked to stop" if job.state == "running" else job.state
            output.say(f"Job {job.id} is {state}.")
    if refused:
        raise typer.Exit(1)


def _ask(verb: str, app: "App", filters: "Filters", changeable: Sequence[str]) -> None:
    """Asks again if more jobs have come to match in the meantime."""
    from ensue.jobs.filters import Selection

    states = [state for state in Selection(app._core, filters).states if state in changeable]
    narrowed: Filters = {**filters, "state": states}
    agreed = 0
    while states and (count := app.jobs.count(**narrowed)) > agreed:
        confirm(f"{'More match now. ' * bool(agreed)}{verb} {output.counted(count, 'job')}?")
        agreed = count
