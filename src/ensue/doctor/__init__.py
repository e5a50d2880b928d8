"""Looking for trouble. No check reads more than a bounded number of rows."""

from collections.abc import Iterable
from functools import partial

from msgspec import Struct

from ensue.app import App
from ensue.doctor import flows, keys, server, work
from ensue.doctor.checkup import Check, Checkup, Level
from ensue.errors import ConfigurationError
from ensue.storage.transaction import Transaction
from ensue.times import Duration, microseconds, seconds

__all__ = ["CHECKS", "Finding", "diagnose"]

CHECKS: dict[str, Check] = {
    "workers": work.workers,
    "orphans": work.orphans,
    "pauses": work.pauses,
    "chores": work.chores,
    "overdue": work.overdue,
    "names": work.names,
    "subscriptions": work.subscriptions,
    "events": work.events,
    "dead": work.dead,
    "keys": keys.blocked,
    "sagas": flows.sagas,
    "projections": flows.projections,
    "vacuum": server.vacuum,
    "sqlite": server.sqlite,
    "durability": server.durability,
}

_MOST_FINDINGS = 20
_WORST_FIRST = ("error", "warning", "note")


class Finding(Struct, frozen=True):
    level: Level
    check: str
    message: str
    """It may quote stored text, which is for whoever shows it to escape."""
    cure: str


def diagnose(app: App, *, patience: Duration = 300, skip: Iterable[str] = ()) -> list[Finding]:
    """The worst first. `patience` is how long work may wait, or a snapshot stay open."""
    allowed = microseconds(seconds(patience, "patience"))
    skipped = {name.strip().lower() for name in ([skip] if isinstance(skip, str) else skip)}
    if wrong := skipped - CHECKS.keys():
        raise ConfigurationError(
            f"There is no check {min(wrong)!r}. Use one of: {', '.join(CHECKS)}."
        )
    now = int(app._core.database.read(lambda tx: tx.value("SELECT {now}")))

    def examine(name: str, tx: Transaction) -> list[Finding]:
        checkup = Checkup(tx, app._core.handlers, allowed, now)
        found = [Finding(level, name, *texts) for level, *texts in CHECKS[name](checkup)]
        found.sort(key=_gravity)
        if rest := found[_MOST_FINDINGS:]:
            more = f"There are {len(rest):,} more like these.", "Deal with these, and look again."
            found[_MOST_FINDINGS:] = [Finding(rest[0].level, name, *more)]
        return found

    run = app._core.database.run  # unlike `read`, it keeps PostgreSQL from scanning a whole table
    checks = [name for name in CHECKS if name not in skipped]
    return sorted((each for name in checks for each in run(partial(examine, name))), key=_gravity)


def _gravity(finding: Finding) -> int:
    return _WORST_FIRST.index(finding.level)
