"""The check for serial keys whose line cannot move."""

from ensue.doctor.checkup import SAMPLE, Checkup, Symptoms, span
from ensue.jobs import serial
from ensue.storage.statements import Each, Select
from ensue.times import MICROSECONDS

_FAR_OFF = 3600 * MICROSECONDS

# A long line hides the other keys among blocked jobs, so likely holders are sampled as well.
_SUSPECTS = (
    "{claim_index} WHERE state = 'blocked'",
    "{claim_index} WHERE state = 'dead'",
    f"{{wake_index}} WHERE wake_at > {{now}} + {_FAR_OFF} ORDER BY wake_at DESC",
)
_WAITERS = Each(
    "ensue_jobs",
    """given_serial_key, (SELECT line.id FROM ensue_jobs AS line {serial_index}
    WHERE line.serial_key = given_serial_key AND line.waiting = 1 LIMIT 1)""",
    key="serial_key",
)
_HOLDERS = Select("ensue_jobs", "id, name, state, run_at, serial_key")


def blocked(checkup: Checkup) -> Symptoms:
    tx = checkup.tx
    keys = {
        key
        for source in _SUSPECTS
        for key in tx.column(f"SELECT serial_key FROM ensue_jobs {source} LIMIT {SAMPLE}")
        if key and not key.startswith(serial.DEBOUNCED)  # its newest job replaces the holder
    }
    wanted = [key for key, waiter in tx.select(_WAITERS, list(keys)) if waiter]
    holders = tx.select(_HOLDERS, list(serial.heads(tx, wanted).values()))
    for job_id, name, state, run_at, key in sorted(map(tuple, holders)):
        held = f"Jobs with the key {key!r} are blocked by job {job_id} ({name})"
        cure = f"Free it with: ensue jobs retry {job_id}, or: ensue jobs cancel {job_id}"
        if state == "dead":
            yield "error", f"{held}, which is dead.", cure
        elif state == "scheduled" and run_at > checkup.now + _FAR_OFF:
            yield "warning", f"{held}, which is not due for {span(run_at - checkup.now)}.", cure
