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


def _drop(admin, name):
    if admin.dialect.name == "postgresql":
        admin.execute(text(f"DROP DATABASE {name} WITH (FORCE)"))
        return
    sessions = text("SELECT id FROM information_schema.processlist WHERE db = :name")
    for session in admin.scalars(sessions, {"name": name}).all():
        with suppress(DBAPIError):  # It left by itself.
            admin.execute(text(f"KILL {session}"))
    admin.execute(text(f"DROP DATABASE {name}"))


def _with_driver(url, drivers):
    url = make_url(url)
    backend = url.get_backend_name().replace("mariadb", "mysql")
    scheme = f"{backend}+{drivers[backend]}" if drivers else backend
    return url.set(drivername=scheme).render_as_string(hide_password=False)
