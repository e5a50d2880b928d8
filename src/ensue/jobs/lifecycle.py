"""The hooks that Ensue itself fires. They only watch: a callback's error is logged, and no more."""

import logging
from collections.abc import Sequence
from functools import partial

from ensue.inline.hooks import Hooks
from ensue.storage.transaction import Transaction

log = logging.getLogger("ensue")

JOB_STORED = "ensue_job_stored"
JOB_STARTED = "ensue_job_started"
JOB_SUCCEEDED = "ensue_job_succeeded"
JOB_FAILED = "ensue_job_failed"
JOB_CANCELLED = "ensue_job_cancelled"
RUN_BEGUN = "ensue_run_begun"
RUN_ENDED = "ensue_run_ended"

_JOB = {"job_id": "The job's id.", "name": "Its stored name."}
_RUNNER = {"runner": "The worker's name."}
_CATALOGUE = {
    JOB_STORED: ("A job has been committed; with tx=, it has only been inserted.", _JOB),
    JOB_STARTED: ("A handler is about to be called, in this thread or task.", _JOB),
    JOB_SUCCEEDED: ("A job's success has been committed.", _JOB),
    JOB_FAILED: (
        "An attempt's failure has been committed.",
        {**_JOB, "error": "The error, in a line.", "final": "Whether the job is now dead."},
    ),
    JOB_CANCELLED: ("A job's cancellation has been committed.", _JOB),
    RUN_BEGUN: ("A worker is about to claim its first jobs.", _RUNNER),
    RUN_ENDED: ("A worker has stopped.", {**_RUNNER, "attempts": "How many it finished."}),
}


class Lifecycle:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self.wants = hooks.has_action
        for name, (description, arguments) in _CATALOGUE.items():
            hooks.declare_action(name, description, arguments)

    def fire(self, hook: str, *arguments: object) -> None:
        try:
            self._hooks.do_action(hook, *arguments)
        except Exception:
            log.exception("A callback on %s failed", hook)

    def fire_after(self, tx: Transaction, hook: str, calls: Sequence[Sequence[object]]) -> None:
        if self.wants(hook):
            for arguments in calls:
                tx.then(partial(self.fire, hook, *arguments))
