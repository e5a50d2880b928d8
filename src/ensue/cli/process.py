"""Setting up a process of `ensue worker`. Each one imports this, so it does without Typer."""

import logging
from typing import TYPE_CHECKING

from ensue.cli import logs
from ensue.cli.target import Target

if TYPE_CHECKING:
    from ensue.jobs.core import Core

log = logging.getLogger("ensue")


def load(target: Target, log_level: int | None, as_json: bool) -> "Core":
    from ensue.jobs.lifecycle import JOB_FAILED, JOB_SUCCEEDED

    with logs.configured_afterwards(log_level, as_json=as_json):
        core = target.app()._core
    core.hooks.add_action(JOB_FAILED, _report_failure)
    if log_level == logging.DEBUG:  # watching successes slows them
        core.hooks.add_action(JOB_SUCCEEDED, _report_success)
    return core


def _report_failure(job_id: int, name: str, error: str, final: bool) -> None:
    if final:
        log.error("%s (job %d) is a dead letter. See: ensue jobs log %d", name, job_id, job_id)
    else:
        log.info("%s (job %d) will be tried again", name, job_id)


def _report_success(job_id: int, name: str) -> None:
    log.debug("%s (job %d) succeeded", name, job_id)
