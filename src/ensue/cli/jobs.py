"""`ensue jobs`."""

from typing import TYPE_CHECKING

import typer

from ensue.cli import enqueue, logs, output, repairs
from ensue.cli.filters import with_filters
from ensue.cli.options import (
    Before,
    Id,
    Json,
    Limit,
    ListsByDefault,
    open_app,
    own_app,
    read_id,
)

if TYPE_CHECKING:
    from ensue.jobs.filters import Filters
    from ensue.jobs.records import Job

cli = typer.Typer(cls=ListsByDefault, help="List, inspect, add, run and change jobs.")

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
    output.listing(
        jobs,
        ("Id", "Name", "State", "Queue", "Attempts", "Due", "Arguments", "Error"),
        ((j.id, j.name, j.state, j.queue, j.attempts, j.run_at, j.args, j.error) for j in jobs),
        empty="No jobs match.",
        json=json,
        more=f"--before {jobs[-1].id}" if found[limit:] else None,
    )


@cli.command()
def show(context: typer.Context, job_id: Id, json: Json = False) -> None:
    """Show one job in full."""
    job = open_app(context).jobs.get(read_id(job_id))
    if json:
        output.as_json(job)
    else:
        hidden = "payload" if job.args or job.payload == "{}" else "args"
        output.fields(output.values_of(job, without=hidden))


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

    with output.prints_diverted(json):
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


for action, purpose in repairs.PURPOSES.items():
    cli.command(action, help=purpose)(repairs.command(action))
