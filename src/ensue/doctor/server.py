"""Checks of the database itself."""

from ensue.doctor.checkup import Checkup, Symptoms, span
from ensue.times import MICROSECONDS

_OLD = 1_000_000
"""In transactions. It serves where the time is not recorded, or is hidden from our role."""
_AGE = f"CAST(date_part('epoch', statement_timestamp() - %s) * {MICROSECONDS} AS bigint)"
# A session's query is left out, as it may hold a secret. A writer holds back every database.
_SESSIONS = f"""SELECT pid, usename, application_name, state, {_AGE % "xact_start"},
    GREATEST(age(backend_xmin), age(backend_xid)) FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND usename IS NOT NULL AND (backend_xid IS NOT NULL
    OR backend_xmin IS NOT NULL AND COALESCE(datname, current_database()) = current_database())"""
_PREPARED = f"SELECT quote_literal(gid), {_AGE % 'prepared'} FROM pg_prepared_xacts"
_SLOTS = f"SELECT slot_name FROM pg_replication_slots WHERE age(xmin) > {_OLD}"

_LOSES = "A crash or a power cut can lose jobs that were accepted."
_CORRUPTS = "A power cut can corrupt the database."
_UNSAFE = {
    "postgresql": [
        ("current_setting('fsync') = 'off'", "fsync", "on", _CORRUPTS),
        ("current_setting('full_page_writes') = 'off'", "full_page_writes", "on", _CORRUPTS),
        ("current_setting('synchronous_commit') = 'off'", "synchronous_commit", "on", _LOSES),
    ],
    "mysql": [
        (
            "@@innodb_flush_log_at_trx_commit IN (0, 2)",
            "innodb_flush_log_at_trx_commit",
            "1",
            _LOSES,
        ),
        ("@@log_bin AND @@sync_binlog <> 1", "sync_binlog", "1", _LOSES),
        ("CONCAT(@@innodb_doublewrite) IN ('0', 'OFF')", "innodb_doublewrite", "ON", _CORRUPTS),
    ],
}
"""SQLite has none: we choose the settings of our own connections."""


def vacuum(checkup: Checkup) -> Symptoms:
    tx, harm = checkup.tx, "is holding back vacuum, so claims will slow down"
    if tx.dialect.name != "postgresql":
        return
    for pid, user, program, state, age, behind in tx.rows(_SESSIONS):
        if behind > _OLD or (age is not None and age >= checkup.patience):
            since = f"{behind:,} transactions" if age is None else span(age)
            who = ", ".join(filter(None, (f"user {user}", program, state)))
            yield (
                "warning",
                f"The snapshot of backend {pid} ({who}), open for {since}, {harm}.",
                f"End its transaction, or run: SELECT pg_terminate_backend({pid})",
            )
    for name, age in tx.rows(_PREPARED):
        if age >= checkup.patience:
            cure = f"Run COMMIT PREPARED {name} or ROLLBACK PREPARED {name}."
            yield "warning", f"The prepared transaction {name} {harm}.", cure
    for name in tx.column(_SLOTS):
        cure = "Let its standby catch up, or drop the slot."
        yield "warning", f"The replication slot {name} {harm}.", cure
    if tx.value("SELECT current_setting('autovacuum')") == "off":
        yield "warning", "autovacuum is off, so the job table will bloat.", "Set autovacuum = on."


def sqlite(checkup: Checkup) -> Symptoms:
    if checkup.tx.dialect.name != "sqlite":
        return
    version = checkup.tx.value("SELECT sqlite_version()")
    if checkpoints_safely(version):
        yield "note", f"SQLite {version} checkpoints safely.", "Other writers need no precaution."
    else:
        yield (
            "note",
            f"In SQLite {version}, a checkpoint that races a commit can lose it. Ensue's own "
            "checkpoints are safe, but those of the file's other writers are not.",
            "Have every other connection that writes run PRAGMA wal_autocheckpoint = 0 and never "
            "checkpoint, or upgrade to SQLite 3.51.3.",
        )


def checkpoints_safely(version: str) -> bool:
    major, minor, patch = map(int, version.split(".")[:3])
    return (major, minor, patch) >= {44: (3, 44, 6), 50: (3, 50, 7)}.get(minor, (3, 51, 3))


def durability(checkup: Checkup) -> Symptoms:
    for unsafe, setting, safe, harm in _UNSAFE.get(checkup.tx.dialect.name, ()):
        if checkup.tx.value(f"SELECT {unsafe}"):
            yield "warning", f"{setting} is not {safe}. {harm}", f"Set {setting} = {safe}."
