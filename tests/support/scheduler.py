"""Action Scheduler's tables with no WordPress around them, and a runner that claims as PHP does."""

from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pymysql
from sqlalchemy import make_url

from .databases import fresh_database

NEVER = "0000-00-00 00:00:00"
LATER = datetime(2040, 1, 2, 3, 4, 5, tzinfo=UTC)
ASYNC = 'O:28:"ActionScheduler_NullSchedule":0:{}'

_ID, _DATE = "BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY", f"DATETIME DEFAULT '{NEVER}'"
_TABLES = {
    "actions": f"""action_id {_ID}, hook VARCHAR(191) NOT NULL, status VARCHAR(20) NOT NULL,
        scheduled_date_gmt {_DATE}, scheduled_date_local {_DATE},
        priority TINYINT UNSIGNED NOT NULL DEFAULT 10, args VARCHAR(191), schedule LONGTEXT,
        group_id BIGINT UNSIGNED NOT NULL DEFAULT 0, attempts INT NOT NULL DEFAULT 0,
        last_attempt_gmt {_DATE}, last_attempt_local {_DATE},
        claim_id BIGINT UNSIGNED NOT NULL DEFAULT 0, extended_args VARCHAR(8000),
        KEY (hook(163), status, scheduled_date_gmt), KEY (status, scheduled_date_gmt),
        KEY (scheduled_date_gmt), KEY (args), KEY (group_id), KEY (last_attempt_gmt),
        KEY (claim_id, status, scheduled_date_gmt)""",
    "groups": f"group_id {_ID}, slug VARCHAR(255) NOT NULL, KEY (slug(191))",
    "claims": f"claim_id {_ID}, date_created_gmt {_DATE}",
    "logs": f"""log_id {_ID}, action_id BIGINT UNSIGNED NOT NULL, message TEXT NOT NULL,
        log_date_gmt {_DATE}, log_date_local {_DATE}, KEY (action_id), KEY (log_date_gmt)""",
}
_ADDED = {
    8: ", KEY (claim_id, status, priority, scheduled_date_gmt)",
    9: ", unique_key VARCHAR(191) UNIQUE",
}
_COLLATION = "CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_520_ci"


def text(value):
    return f's:{len(value.encode())}:"{value}";'


def instance(name, properties):
    """Serialized by hand, so that the tests do not lean on the code that they check."""
    members = "".join(text(key) + value for key, value in properties.items())
    return f'O:{len(name)}:"{name}":{len(properties)}:{{{members}}}'


def single(due):
    name, at = "ActionScheduler_SimpleSchedule", f"i:{due.timestamp():.0f};"
    return instance(name, {"\0*\0scheduled_timestamp": at, f"\0{name}\0timestamp": at})


def interval(seconds, due=LATER, first=None):
    """`seconds` is a number, or serialized already."""
    every = seconds if isinstance(seconds, str) else f"i:{seconds};"
    return _recurring("Interval", due, first, every, "interval_in_seconds", every)


def cron(expression, due=LATER, first=None):
    return _recurring("Cron", due, first, cron_expression(expression), "cron", "r:4;")


def cron_expression(expression):
    def array(values):
        return f"a:{len(values)}:{{{''.join(f'i:{i};{each}' for i, each in enumerate(values))}}}"

    parts, factory = expression.split(), "CronExpression_FieldFactory"
    units = ("Minutes", "Hours", "DayOfMonth", "Month", "DayOfWeek", "Year")[: len(parts)]
    fields = array([instance(f"CronExpression_{unit}Field", {}) for unit in units])
    properties = {
        "\0CronExpression\0cronParts": array([*map(text, parts)]),
        "\0CronExpression\0fieldFactory": instance(factory, {f"\0{factory}\0fields": fields}),
    }
    return instance("CronExpression", properties)


def _recurring(kind, due, first, recurrence, old_name, old_value):
    name, at = f"ActionScheduler_{kind}Schedule", f"i:{due.timestamp():.0f};"
    properties = {
        "\0*\0scheduled_timestamp": at,
        "\0*\0first_timestamp": f"i:{(first or due).timestamp():.0f};",
        "\0*\0recurrence": recurrence,
        f"\0{name}\0start_timestamp": at,
        f"\0{name}\0{old_name}": old_value,
    }
    return instance(name, properties)


class Queue:
    """One connection to a site's database. In its SQL, @ stands for the tables' prefix."""

    def __init__(self, url, prefix="wp_"):
        self.url, self.prefix, at = url, prefix, make_url(url)
        self.connection = pymysql.connect(
            host=at.host,
            port=at.port or 3306,
            user=at.username,
            password=at.password or "",
            database=at.database,
            autocommit=True,
            sql_mode="NO_ENGINE_SUBSTITUTION",
            ssl_disabled=True,
            cursorclass=pymysql.cursors.DictCursor,
        )
        self._cursor = self.connection.cursor()

    def close(self):
        self.connection.close()

    def install(self, schema=7, **options):
        added = "".join(sql for since, sql in _ADDED.items() if schema >= since)
        for name, columns in _TABLES.items():
            self.sql(f"CREATE TABLE @{name} ({columns}{added * (name == 'actions')}) {_COLLATION}")
        table = f"{self.prefix}options"
        self.sql(f"CREATE TABLE {table} (option_name VARCHAR(191), option_value LONGTEXT)")
        usual = {
            "schema-ActionScheduler_StoreSchema": f"{schema}.0.1700000000",
            "action_scheduler_migration_status": "complete",
        }
        self._cursor.executemany(f"INSERT INTO {table} VALUES (%s, %s)", (usual | options).items())
        return self

    def sql(self, sql, *params):
        self._cursor.execute(sql.replace("@", f"{self.prefix}actionscheduler_"), params or None)
        return list(self._cursor.fetchall())

    def rows(self, table="actions"):
        return self.sql(f"SELECT * FROM @{table} ORDER BY 1")

    def statuses(self):
        return [row["status"] for row in self.rows()]

    def add(self, hook="sync", args="[]", *, due=LATER, group=None, logs=(), **columns):
        """`args` is the column's text. Returns the action's id."""
        row = {"hook": hook, "args": args, "status": "pending", "schedule": ASYNC}
        row["scheduled_date_gmt"] = due
        if group is not None:
            self.sql("INSERT INTO @groups (slug) VALUES (%s)", group)
            row["group_id"] = self._cursor.lastrowid
        row |= columns
        self.sql(f"INSERT INTO @actions ({', '.join(row)}) VALUES %s", tuple(row.values()))
        action_id = self._cursor.lastrowid
        for message in logs:
            self.sql("INSERT INTO @logs VALUES (NULL, %s, %s, %s, NULL)", action_id, message, due)
        return action_id

    def add_many(self, rows):
        """Pending actions, each a hook, arguments, time and schedule."""
        self._cursor.executemany(
            f"""INSERT INTO {self.prefix}actionscheduler_actions
            (hook, args, scheduled_date_gmt, schedule, status) VALUES (%s, %s, %s, %s, %s)""",
            [(*row, "pending") for row in rows],
        )

    def run_batch(self, size=25):
        """Claims, runs and releases, with no fencing. Returns the arguments of what it ran."""
        self.sql("INSERT INTO @claims (date_created_gmt) VALUES (UTC_TIMESTAMP())")
        claim, ran = self._cursor.lastrowid, []
        take = """UPDATE @actions SET claim_id = %s, last_attempt_gmt = UTC_TIMESTAMP()
            WHERE claim_id = 0 AND scheduled_date_gmt <= UTC_TIMESTAMP() AND status = 'pending'
            ORDER BY priority, attempts, scheduled_date_gmt, action_id LIMIT %s"""
        try:
            self.sql(take, claim, size)
        except pymysql.OperationalError as error:
            if error.args[0] != 1213:  # after a deadlock, PHP gives up until its next run
                raise
        for row in self.sql("SELECT action_id, args FROM @actions WHERE claim_id = %s", claim):
            where = f"WHERE action_id = {row['action_id']}"
            if self.sql(f"SELECT 1 FROM @actions {where} AND status = 'pending'"):
                self.sql(f"UPDATE @actions SET status = 'in-progress', attempts = 1 {where}")
                ran.append(row["args"])
                self.sql(f"UPDATE @actions SET status = 'complete' {where}")
        self.sql("UPDATE @actions SET claim_id = 0 WHERE claim_id = %s", claim)
        self.sql("DELETE FROM @claims WHERE claim_id = %s", claim)
        return ran


@contextmanager
def empty_site(server_url):
    with fresh_database(server_url) as url, closing(Queue(url)) as queue:
        yield queue
