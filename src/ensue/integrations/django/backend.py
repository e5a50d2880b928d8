"""A backend for Django's Tasks API: `django.tasks` from 6.0, and django-tasks before that."""

import re
import traceback
from collections.abc import Sequence
from datetime import UTC
from importlib import import_module
from typing import Any

import django
from django.apps import apps
from django.utils import timezone

from ensue.errors import NotFound
from ensue.extras import extra
from ensue.integrations.django.app import DjangoApp, django_tasks
from ensue.jobs.context import current_job
from ensue.jobs.retry import Retry
from ensue.jobs.task import Task

with extra("django"):
    _base, _backends, _exceptions, _signals = (
        import_module(f"{'django.tasks' if django.VERSION >= (6,) else 'django_tasks'}.{name}")
        for name in ("base", "backends.base", "exceptions", "signals")
    )

_STATUSES = {
    "running": "RUNNING",
    "succeeded": "SUCCESSFUL",
    "dead": "FAILED",
    "cancelled": "FAILED",
}
_RAISED = re.compile(r"^([\w.]+)(?::|$)", re.MULTILINE)

_known: dict[str, tuple[Any, Task[..., Any]]] = {}
"""Each of Django's tasks, and ours for it. A stored name is looked up here, never imported."""


class EnsueBackend(_backends.BaseTaskBackend):  # type: ignore[misc, name-defined]
    """OPTIONS are a task's, as in {"retry": Retry(times=3)}. As in Django, the default is none."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        if task.module_path not in _known:

            def run(args: list[Any], kwargs: dict[str, Any]) -> Any:
                return self._run(task, args, kwargs)

            options = {"retry": Retry(times=0), **self.options, "name": task.module_path}
            _known[task.module_path] = task, django_tasks.task(run, **options)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.validate_task(task)
        result = self._result(task, "", "READY", args, kwargs, enqueued_at=timezone.now())
        at = task.run_after and task.run_after.astimezone(UTC)
        ours = _known[task.module_path][1].using(
            queue=task.queue_name, priority=task.priority, at=at
        )
        object.__setattr__(result, "id", str(ours.enqueue(result.args, result.kwargs).id))
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        app: DjangoApp = apps.get_app_config("ensue").app  # type: ignore[attr-defined]
        try:
            job = app.jobs.get(result_id)  # type: ignore[arg-type]
            task = _known[job.name][0].using(priority=job.priority, queue_name=job.queue)
        except (NotFound, KeyError):
            raise _exceptions.TaskResultDoesNotExist(result_id) from None
        log = app.jobs.log(job.id)
        starts = [line for line in log if line.kind == "started"]
        result = self._result(
            task,
            str(job.id),
            _STATUSES.get(job.state, "READY"),
            job.args["args"],
            job.args["kwargs"],
            enqueued_at=job.created_at,
            started_at=starts[0].time if starts else None,
            last_attempted_at=starts[-1].time if starts else None,
            finished_at=job.finished_at,
            errors=[_error(line.message) for line in log if line.kind == "failed"],
            worker_ids=[line.message.rpartition(" ")[2] for line in starts],
        )
        object.__setattr__(result, "_return_value", job.result)
        return result

    def _run(self, task: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        job, now = current_job(), timezone.now()
        result = self._result(task, str(job.id), "RUNNING", args, kwargs, started_at=now)
        result.worker_ids.extend([job._run.claim.runner] * job.attempt)
        _signals.task_started.send(type(self), task_result=result)
        context = [_base.TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = task.call(*context, *args, **kwargs)
        except BaseException:
            result.errors.append(_error(traceback.format_exc()))
            self._finish(result, "FAILED", None)
            raise
        self._finish(result, "SUCCESSFUL", value)
        return value

    def _finish(self, result: Any, status: str, value: Any) -> None:
        ending = {"status": _base.TaskResultStatus(status), "finished_at": timezone.now()}
        for field, each in (ending | {"_return_value": value}).items():
            object.__setattr__(result, field, each)  # it is frozen
        _signals.task_finished.send(type(self), task_result=result)

    def _result(self, task: Any, id: str, status: str, args: Any, kwargs: Any, **rest: Any) -> Any:
        times = ("enqueued_at", "started_at", "last_attempted_at", "finished_at")
        return _base.TaskResult(
            task=task,
            id=id,
            status=_base.TaskResultStatus(status),
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            **dict.fromkeys(times) | {"errors": [], "worker_ids": []} | rest,
        )


def _error(details: str) -> Any:
    last_trace = details.rpartition("Traceback (most recent call last):")[2]
    name = found[1] if (found := _RAISED.search(last_trace)) else "Exception"
    path = name if "." in name else f"builtins.{name}"
    return _base.TaskError(exception_class_path=path, traceback=details)
