"""`ensue status`."""

from typing import TYPE_CHECKING

import typer

from ensue.cli import output
from ensue.cli.options import Json, open_app
from ensue.wording import elapsed

if TYPE_CHECKING:
    from ensue.jobs.status import Status, Unserved

_LIVE_STATES = ("scheduled", "blocked", "ready", "running", "dead")


def status(context: typer.Context, json: Json = False) -> None:
    """Show counts, queues, workers, and the jobs that no worker knows."""
    found = open_app(context).status()
    if json:
        output.as_json(found)
        return
    output.fields(
        {
            "Database": found.database,
            "Jobs": ", ".join(f"{count:,} {state}" for state, count in found.jobs.items()),
            "Events": f"{found.unrouted_events:,} waiting for a worker to route them",
        }
    )
    if found.queues:
        output.say("")
        show_queues(found)
    _workers(found)
    _unserved(found)


def show_queues(found: "Status") -> None:
    rows = [
        (
            q.name + " (paused)" * q.paused,
            *(q.jobs.get(state, 0) for state in _LIVE_STATES),
            elapsed(q.oldest_wait),
        )
        for q in found.queues
    ]
    output.table(("Queue", *map(str.title, _LIVE_STATES), "Longest wait"), rows)


def _workers(found: "Status") -> None:
    rows = [
        (
            worker.name,
            "alive" if worker.alive else "silent",
            ", ".join(worker.queues or ["all"]),
            worker.concurrency,
            worker.started_at,
            f"{elapsed((found.time - worker.seen_at).total_seconds())} ago",
        )
        for worker in found.workers
    ]
    output.say("")
    if rows:
        output.table(("Worker", "State", "Queues", "Concurrency", "Started", "Seen"), rows)
    if not any(worker.alive for worker in found.workers):
        output.say("No worker is running. Start one with: ensue worker")


def _unserved(found: "Status") -> None:
    if found.unserved:
        output.say("")
        output.say("No running worker will take these jobs:")
        rows = [(u.name, u.queue, u.jobs, _needs(u, found)) for u in found.unserved]
        output.table(("Name", "Queue", "Jobs", "Needs"), rows)


def _needs(jobs: "Unserved", found: "Status") -> str:
    if jobs.known or any(jobs.name in worker.handlers for worker in found.workers):
        return "a worker on this queue"
    return "a worker with a handler of this name or alias"
