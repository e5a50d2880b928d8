"""`ensue jobs`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ensue.cli import enqueue, logs, output
from ensue.cli.filters import with_filters
from ensue.cli.options import (
    Before,
    Id,
    Json,
    Limit,
    ListsByDefault,
    Yes,
    confirm,
    open_app,
    own_app,
    read_id,
    split,
)
from ensue.errors import ConfigurationError, InvalidState, NotFound

if TYPE_CHECKING:
    from ensue.app import App
    from ensue.jobs.filters import Filters
    from ensue.jobs.records import Job
    from ensue.jobs.repairs import Action

cli = typer.Typer(cls=ListsByDefault, help="List, inspect, add, run and change jobs.")

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...")]

_DID_NOT_SUCCEED = 3


@cli.command("list")
@with_filters
def list_jobs(
    context: typer.Context,
    filters: "Filters",
    limit: Limit = 100,
    before: Before = None,
    json: Json = False,
) -> None:
    """List jobs, the newest first. This is the default."""
    older_than = None if before is None else read_id(before)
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
        output.more(jobs[-1].id)


@cli.command()
def show(context: typer.Context, job_id: Id, json: Json = False) -> None:
    """Show one job in full."""
    job = open_app(context).jobs.get(read_id(job_id))
    if json:
        output.as_json(job)
    else:
        hidden = "payload" if job.args or job.payload == "{}" else "args"
        output.fields({f: getattr(job, f) for f in job.__struct_fields__ if f != hidden})


@cli.command()
def log(context: typer.Context, job_id: Id, json: Json = False) -> None:
    """Show what happened to a job, and what its handler logged."""
    entries = open_app(context).jobs.log(read_id(job_id))
    if json:
        output.as_json(entries)
        return
    for entry in entries:
        kind = entry.level.lower() if entry.kind == "log" else entry.kind
        output.entry(f"{output.moment(entry.time)}  {kind:<11}  {entry.message}")


cli.command()(enqueue.enqueue)


@cli.command()
def run(context: typer.Context, job_id: Id, json: Json = False) -> None:
    """Make one attempt at a job, here and now. The exit code is 3 if that does not succeed."""
    from ensue.worker.single import run_one

    with output.reserved(json):
        app = own_app(context)
        logs.configure(None)
        job = run_one(app._core, read_id(job_id))
    if json:
        output.as_json(job)
    else:
        output.fields(_outcome(job))
    if job.state != "succeeded":
        raise typer.Exit(_DID_NOT_SUCCEED)


def _outcome(job: "Job") -> dict[str, object]:
    shown = {name: getattr(job, name) for name in ("id", "name", "state", "result", "error")}
    return shown | {"next attempt": job.run_at if job.state == "scheduled" else None}


@cli.command()
@with_filters
def retry(
    context: typer.Context,
    filters: "Filters",
    ids: Ids = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Run jobs again. Filters choose dead letters, unless --state says otherwise."""
    _change(context, "retry", ids, filters, yes, json)


@cli.command()
@with_filters
def cancel(
    context: typer.Context,
    filters: "Filters",
    ids: Ids = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Cancel jobs. Filters choose unfinished ones, unless --state says otherwise."""
    _change(context, "cancel", ids, filters, yes, json)


@cli.command()
@with_filters
def delete(
    context: typer.Context,
    filters: "Filters",
    ids: Ids = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Delete jobs and their logs. Filters choose history, unless --state says otherwise."""
    _change(context, "delete", ids, filters, yes, json)


def _change(
    context: typer.Context,
    action: "Action",
    ids: list[str] | None,
    filters: "Filters",
    yes: bool,
    json: bool,
) -> None:
    from ensue.jobs.repairs import REPAIRS

    # An empty shell variable must not come to mean every job.
    if bool(ids) == any(value is not None for value in filters.values()):
        options = ", ".join(f"--{name.removesuffix('_id')}" for name in filters)
        raise ConfigurationError(f"Give either job ids or filters ({options}).")
    app, done = open_app(context), REPAIRS[action].done
    if ids:
        chosen = list(dict.fromkeys(map(read_id, split(ids) or ())))
        changed = sum(_change_one(app, action, job_id, quietly=json) for job_id in chosen)
    else:
        chosen = app.jobs.choose(action, **filters)
        if chosen and not yes:
            confirm(f"{action.title()} {output.counted(len(chosen), 'job')}?")
        changed = app.jobs.change(action, chosen)
    if json:
        output.as_json({"chosen": len(chosen), done: changed})
    elif not ids:
        rest = f" {len(chosen) - changed:,} could not be {done}." * (changed < len(chosen))
        output.say(f"{done.title()} {output.counted(changed, 'job')}.{rest}")
    if changed < len(chosen):
        raise typer.Exit(1)


def _change_one(app: "App", action: "Action", job_id: int, *, quietly: bool) -> bool:
    try:
        job: Job | None = getattr(app.jobs, action)(job_id)
    except (NotFound, InvalidState) as error:
        output.complain(error)
        return False
    state = job.state if job else "deleted"
    if not quietly:
        output.say(f"Job {job_id} is {state}{', and is asked to stop' * (state == 'running')}.")
    return True
