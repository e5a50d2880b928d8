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
    if stored_version(tx) == schema.VERSION:
        return False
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
