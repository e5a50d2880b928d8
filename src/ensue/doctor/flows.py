"""Checks that sagas and projections are moving."""

from shlex import quote

from ensue.doctor.checkup import Checkup, Symptoms
from ensue.projections.records import read

_STUCK = "ensue_sagas WHERE status = 'stuck'"


def sagas(checkup: Checkup) -> Symptoms:
    if example := checkup.tx.value(f"SELECT saga_key FROM {_STUCK} ORDER BY status, id LIMIT 1"):
        yield (
            "error",
            f"Found {checkup.count(_STUCK, 'stuck saga')}, the oldest being {example}.",
            "Fix the cause, then resume or abort each. See: ensue sagas --status stuck",
        )


def projections(checkup: Checkup) -> Symptoms:
    for each in read(checkup.tx, unrouted=0):
        name = quote(each.name)
        if checkup.is_unknown(each.name):
            yield (
                "warning",
                f"No running worker, nor this app, has the projection {each.name}.",
                f"Start its service. If it is gone for good, run: ensue projections remove {name}",
            )
        elif each.status == "stopped":
            message = f"The projection {each.name} has stopped: {each.error}"
            yield "error", message, f"Fix the cause, then run: ensue projections resume {name}"
        elif each.status == "failing":
            message = f"The projection {each.name} is failing: {each.error}"
            yield "warning", message, f"It will be retried. See: ensue jobs log {each.job_id}"
