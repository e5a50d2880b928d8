"""Fresh databases on a running server, and plain SQLAlchemy access to them."""

import uuid
from contextlib import contextmanager, suppress

from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.exc import DBAPIError

BACKENDS = ("sqlite", "postgresql", "mysql")
SYNC_DRIVERS = {"sqlite": "pysqlite", "postgresql": "psycopg", "mysql": "pymysql"}
ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}


def sync_url(url):
    return _with_driver(url, SYNC_DRIVERS)


def async_url(url):
    return _with_driver(url, ASYNC_DRIVERS)


def autocommit_engine(url):
    """An engine that holds neither a transaction nor an idle connection."""
    return create_engine(sync_url(url), isolation_level="AUTOCOMMIT", poolclass=NullPool)


@contextmanager
def fresh_database(server_url):
    """Yield the URL of an empty database, then drop it, whoever is still connected."""
    name = f"ensue_test_{uuid.uuid4().hex[:16]}"
    with autocommit_engine(server_url).connect() as admin:
        admin.execute(text(f"CREATE DATABASE {name}"))
    try:
        yield _with_driver(make_url(server_url).set(database=name), {})
    finally:
        with autocommit_engine(server_url).connect() as admin:
            _drop(admin, name)


def sessions_of(admin, name):
    """The ids of all other connections to this database."""
    if admin.dialect.name == "postgresql":
        sql = "SELECT pid FROM pg_stat_activity WHERE datname = :name AND pid <> pg_backend_pid()"
        return set(admin.scalars(text(sql), {"name": name}))
    # Oracle's information_schema.processlist fails while any session's statement has an emoji.
    listed = {row.Id for row in admin.execute(text("SHOW PROCESSLIST")) if row.db == name}
    return listed - {admin.scalar(text("SELECT CONNECTION_ID()"))}


def end_sessions(admin, name):
    """Returns their ids."""
    end = "SELECT pg_terminate_backend({})" if admin.dialect.name == "postgresql" else "KILL {}"
    for session in (sessions := sessions_of(admin, name)):
        with suppress(DBAPIError):  # It left by itself.
            admin.execute(text(end.format(session)))
    return sessions


def _drop(admin, name):
    if admin.dialect.name == "postgresql":
        admin.execute(text(f"DROP DATABASE {name} WITH (FORCE)"))
        return
    end_sessions(admin, name)
    admin.execute(text(f"DROP DATABASE {name}"))


def _with_driver(url, drivers):
    url = make_url(url)
    backend = url.get_backend_name().replace("mariadb", "mysql")
    scheme = f"{backend}+{drivers[backend]}" if drivers else backend
    return url.set(drivername=scheme).render_as_string(hide_password=False)
