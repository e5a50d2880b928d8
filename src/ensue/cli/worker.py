"""`ensue worker`."""

import logging
from contextlib import closing
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from ensue.cli import process
from ensue.cli.options import duration_option, split
from ensue.cli.target import Target


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


def worker(
    context: typer.Context,
    processes: Annotated[int, typer.Option(help="How many processes run jobs.")] = 1,
    concurrency: Annotated[int, typer.Option(help="How many jobs each runs at once.")] = 8,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Serve only this queue. Repeat it for more."),
    ] = None,
    burst: Annotated[bool, typer.Option("--burst", help="Stop once nothing is due.")] = False,
    max_time: Annotated[float | None, duration_option("Stop after this long.")] = None,
    max_jobs: Annotated[int | None, typer.Option(help="Stop after this many attempts.")] = None,
    lease: Annotated[float, duration_option("Silence after which others take its jobs.")] = 30,
    grace: Annotated[float, duration_option("Time for jobs to finish when it stops.")] = 25,
    log_level: Annotated[
        Level | None, typer.Option(case_sensitive=False, help="By default, info.")
    ] = None,
) -> None:
    """Run jobs until stopped. Durations are seconds, or as in 90s, 5m, 2h."""
    from ensue.worker.loop import Until
    from ensue.worker.settings import Settings
    from ensue.worker.supervisor import Supervisor

    settings = Settings.of(
        concurrency=concurrency,
        queues=split(queue),
        lease=lease,
        grace=grace,
        max_time=max_time,
        max_jobs=max_jobs,
    )
    level = logging.getLevelNamesMapping()[log_level.name] if log_level else None
    load = partial(process.load, Target.find(context.obj), level)
    core = load()
    with closing(core.database):
        until = Until.NOTHING_DUE if burst else Until.STOPPED
        Supervisor(core, load, settings, until, processes).run()
