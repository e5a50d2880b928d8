"""A site's Action Scheduler tables: where they are, and how PHP would write to them."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ensue.errors import SchemaMismatch
from ensue.storage.statements import Insert, bound
from ensue.storage.transaction import Transaction
from ensue.wordpress.tables import Tables

OLDEST_SCHEMA, NEWEST_SCHEMA = 7, 9

_ACTIONS = "actionscheduler_actions"
_SCHEMA, _ZONE = "schema-ActionScheduler_StoreSchema", "timezone_string"
_MIGRATION = "action_scheduler_migration_status"
_COLUMNS = """SELECT column_name FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = :name"""


class Layout(NamedTuple):
    prefix: str
    schema: int
    zone: tzinfo
    """For the `_local` columns. Where a site has only an offset, PHP writes UTC there."""
    may_have_posts: bool
    """Whether it is still migrating actions from the posts table."""

    @property
    def has_unique_key(self) -> bool:
        return self.schema >= 9

    @property
    def is_unique_by_args(self) -> bool:
        """Before, only the hook and the group made an action unique."""
        return self.schema >= 8

    def table(self, name: str) -> str:
        return f"{self.prefix}actionscheduler_{name}"

    def dates(self, moment: datetime) -> tuple[str, str]:
        gmt, local = (f"{moment.astimezone(z):%Y-%m-%d %H:%M:%S}" for z in (UTC, self.zone))
        return gmt, local

    def log(self, tx: Transaction, action_ids: Sequence[int], message: str) -> None:
        columns = ("message", "log_date_gmt", "log_date_local")
        values = dict(zip(columns, (message, *self.dates(datetime.now(UTC))), strict=True))
        tx.insert(Insert(self.table("logs"), bound(*columns), ("action_id",)), values, action_ids)


def layout_of(tables: Tables) -> Layout:
    """As it is now, since a site's plugins update themselves."""
    prefix = tables.prefix_of(_ACTIONS, "Check that the site has Action Scheduler.")
    columns, options = tables.read(lambda tx: _describe(tx, prefix))
    stated = options.get(_SCHEMA, "").partition(".")[0]
    schema = int(stated) if stated.isdecimal() else OLDEST_SCHEMA
    if "priority" not in columns or schema > NEWEST_SCHEMA:
        cure = "Upgrade Ensue." if schema > NEWEST_SCHEMA else "Update Action Scheduler to 3.6."
        raise SchemaMismatch(
            f"{prefix}{_ACTIONS} is not of schema {OLDEST_SCHEMA} to {NEWEST_SCHEMA}. {cure}"
        )
    return Layout(
        prefix,
        NEWEST_SCHEMA if "unique_key" in columns else min(schema, NEWEST_SCHEMA - 1),
        _zone(options.get(_ZONE, "")),
        bool(options) and options.get(_MIGRATION) != "complete",
    )


def _describe(tx: Transaction, prefix: str) -> tuple[list[str], dict[str, str]]:
    options: dict[str, str] = {}
    if tx.value(tx.dialect.has_table_sql, name=f"{prefix}options"):
        sql = f"""SELECT option_name, option_value FROM {prefix}options
            WHERE option_name IN {(_SCHEMA, _ZONE, _MIGRATION)}"""
        options = dict(map(tuple, tx.rows(sql)))
    return tx.column(_COLUMNS, name=prefix + _ACTIONS), options


def _zone(name: str) -> tzinfo:
    """The `_local` columns are only for show, so an unknown zone must stop nothing."""
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return UTC


def as_wordpress_does(tx: Transaction) -> None:
    """The tables' defaults are zero dates, which MySQL's own mode refuses."""
    tx.execute("SET SESSION sql_mode = 'NO_ENGINE_SUBSTITUTION'")
