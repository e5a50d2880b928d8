"""`ensue worker`."""

import logging
import sys
from contextlib import closing
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ensue.cli import logs, process, reloading
from ensue.cli.options import Several, duration_option, handler_named, split
from ensue.cli.progress import for_burst
from ensue.cli.target import Target

if TYPE_CHECKING:
    from ensue.jobs.core import Core

_USUAL_GRACE = 25
_WITHOUT_TIMEOUT = 86_400
"""What a burst allows a handler that has no timeout."""


def _only(help: str, *names: str) -> Any:
    return typer.Option(*names, metavar="NAME", help=f"{help} Repeat it for more.")


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def worker(
    context: typer.Context,
    processes: Annotated[int, typer.Option(help="How many processes run jobs.")] = 1,
    concurrency: Annotated[int, typer.Option(help="How many jobs each runs at once.")] = 8,
    queue: Annotated[Several, _only("Serve only this queue.")] = None,
    name: Annotated[Several, _only("Run only this handler.", "--name")] = None,
    group: Annotated[Several, _only("Run only this group.")] = None,
    exclude_group: Annotated[Several, _only("Leave this group alone.")] = None,
    burst: Annotated[bool, typer.Option("--burst", help="Stop once nothing is due.")] = False,
    max_time: Annotated[float | None, duration_option("Stop after this long.")] = None,
    max_jobs: Annotated[int | None, typer.Option(help="Stop after this many attempts.")] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="For each process, as in 512M or 90%. Past it, a burst stops, and any other "
            "worker is replaced.",
        ),
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="The most jobs in one claim.")] = None,
    lease: Annotated[float, duration_option("Silence after which others take its jobs.")] = 30,
    grace: Annotated[
        float | None,
        duration_option(
            "Time for jobs to finish when it stops. By default 25s; in a burst, the longest "
            "timeout of any handler."
        ),
    ] = None,
    log_level: Annotated[
        Level | None, typer.Option(case_sensitive=False, help="By default, info.")
    ] = None,
    log_format: Annotated[
        Format, typer.Option(case_sensitive=False, help="json gives one object on each line.")
    ] = Format.TEXT,
    reload: Annotated[
        bool, typer.Option("--reload", help="For development: restart when a .py file changes.")
    ] = False,
) -> None:
    """Run jobs until stopped. Durations are seconds, or as in 90s, 5m, 2h."""
    from ensue.worker.loop import Until
    from ensue.worker.settings import Settings
    from ensue.worker.supervisor import Supervisor

    settings = Settings.of(
        concurrency=concurrency,
        queues=split(queue),
        names=split(name),
        groups=split(group),
        exclude_groups=split(exclude_group),
        batch_size=batch_size,
        lease=lease,
        grace=_USUAL_GRACE if grace is None else grace,
        max_time=max_time,
        max_jobs=max_jobs,
        max_memory=max_memory,
    )
    level = logging.getLevelNamesMapping()[log_level.name] if log_level else None
    target = Target.find(context.obj)
    as_json = log_format is Format.JSON
    if reload and target.name:  # with no name, loading says how to give one
        logs.configure(level, as_json=as_json)
        reloading.reload_on_change(target.directory)
        return
    load = partial(process.load, target, level, as_json)
    core = load()
    with closing(core.database):
        until = Until.NOTHING_DUE if burst else Until.STOPPED
        for each in settings.scope.names or ():
            handler_named(core, each)
        if burst and grace is None:  # or a job that outlasts every burst would start over for ever
            settings = replace(settings, grace=_longest_timeout(core))
        supervisor = Supervisor(core, load, settings, until, processes)
        if burst and sys.stderr.isatty() and not as_json:
            with closing(for_burst(core, settings)) as bar:
                supervisor.run(bar.show)
        else:
            supervisor.run()


def _longest_timeout(core: "Core") -> float:
    handlers = core.handlers.values()
    return max([_USUAL_GRACE, *(each.timeout or _WITHOUT_TIMEOUT for each in handlers)])
