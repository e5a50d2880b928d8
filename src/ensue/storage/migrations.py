"""Creating the tables, and refusing a schema that this release does not know."""

from ensue.errors import SchemaMismatch
from ensue.storage import schema
from ensue.storage.transaction import Transaction

_COUNTERS = (
    "events",
    "keys",
    "limits",
    "cleaned",
    "projections",
    "pauses",
    "reports",
    "imports",
    "schema",
)
_UNFENCED = """SELECT (SELECT relname FROM pg_class WHERE oid = indrelid),
        (SELECT relname FROM pg_class WHERE oid = indexrelid)
    FROM pg_index WHERE indpred IS NULL AND pg_relation_size(indrelid) < 64000000
    AND indexrelid IN (to_regclass('ensue_jobs_claim'), to_regclass('ensue_events_position'))"""
_REBUILD = """DO $$ BEGIN
    SET LOCAL lock_timeout = 200; DROP INDEX %s; %s; SET LOCAL lock_timeout = DEFAULT;
    EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_object OR query_canceled
        OR insufficient_privilege OR read_only_sql_transaction THEN NULL;
    END $$"""


def stored_version(tx: Transaction) -> int:
    """0 for a database that has not been set up."""
    if not tx.value(tx.dialect.has_table_sql, name="ensue_meta"):
        return 0
    version = int(tx.value("SELECT value FROM ensue_meta WHERE name = 'schema'") or 0)
    if version > schema.VERSION:
        raise SchemaMismatch(
            f"The database has Ensue's schema version {version}, which is newer than this "
            f"release's version {schema.VERSION}. Upgrade Ensue."
        )
    return version


def require_current(tx: Transaction) -> None:
    if stored_version(tx) != schema.VERSION:
        raise SchemaMismatch(
            "Ensue's tables are missing or out of date, and migrate=False. Run: ensue migrate"
        )


def migrate(tx: Transaction) -> bool:
    """Brings the schema up to date, and returns whether there was anything to do."""
    changed = stored_version(tx) < schema.VERSION and _add_tables(tx)
    return (tx.dialect.name == "postgresql" and _fence_indexes(tx)) or changed


def _add_tables(tx: Transaction) -> bool:
    tables = schema.metadata.tables.values()  # loaded before others have to wait
    tx.dialect.lock_schema(tx)
    outdated = stored_version(tx) < schema.VERSION  # or the lock's last holder has done it
    if outdated:
        # Each version has only added tables and counters.
        for table in tables:
            if not tx.value(tx.dialect.has_table_sql, name=table.name):
                tx.dialect.create(tx, table)
        for name in sorted({*_COUNTERS} - {*tx.column("SELECT name FROM ensue_meta")}):
            tx.execute("INSERT INTO ensue_meta (name, value) VALUES (:name, 0)", name=name)
        tx.execute(f"UPDATE ensue_meta SET value = {schema.VERSION} WHERE name = 'schema'")
    tx.dialect.unlock_schema(tx)
    return outdated


def _fence_indexes(tx: Transaction) -> bool:
    """Rebuilds those that were made without `fenced`, unless that would hold others up. Either
    form works with any release, so what is put off now is left for the next start.
    """
    unfenced = tx.rows(_UNFENCED)
    for table, name in unfenced:
        (index,) = (each for each in schema.metadata.tables[table].indexes if each.name == name)
        tx.execute(_REBUILD % (name, tx.dialect.index_sql(index)))
    return bool(unfenced) and len(tx.rows(_UNFENCED)) < len(unfenced)
