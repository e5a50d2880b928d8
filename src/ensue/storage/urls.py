"""Reading a database URL, and naming a database without its password."""

import os
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ensue.errors import ConfigurationError
from ensue.storage.dialects.base import Dialect
from ensue.storage.dialects.mysql import MySQL
from ensue.storage.dialects.postgresql import PostgreSQL
from ensue.storage.dialects.sqlite import SQLite

DIALECTS: dict[str, type[Dialect]] = {
    "sqlite": SQLite,
    "postgresql": PostgreSQL,
    "postgres": PostgreSQL,
    "mysql": MySQL,
    "mariadb": MySQL,
}

_FORMS = "Write sqlite:///file.db, postgresql://user:password@host/name or mysql://…."


def default_url() -> str:
    return os.environ.get("ENSUE_DATABASE_URL", "").strip() or "sqlite:///ensue.db"


def parse(given: str | URL) -> URL:
    """The URL that our own driver connects to. No error repeats it: it may hold a password."""
    try:
        if isinstance(given, str):
            given.encode()  # the environment can hold bytes that are not text
            scheme, slashes, rest = given.strip().partition("://")
            given = scheme.lower() + slashes + rest
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise ConfigurationError(f"The database URL cannot be read. {_FORMS}") from None
    dialect = DIALECTS.get(url.get_backend_name())
    if dialect is None:
        raise ConfigurationError(f"{url.get_backend_name()} is not a supported database. {_FORMS}")
    url = url.set(drivername=f"{dialect.name}+{dialect.driver}")
    if dialect is SQLite:
        return url.set(database=str(_sqlite_file(url)))
    if "@" in f"{url.host}{url.database}":
        raise ConfigurationError("The database URL has a second @. In a password, write it as %40.")
    if url.port is not None and not 0 < url.port < 2**16:
        raise ConfigurationError(f"The database URL's port must be from 1 to 65535. {_FORMS}")
    if dialect is MySQL and not url.database:
        raise ConfigurationError(f"The MySQL URL names no database. {_FORMS}")
    return url


def _sqlite_file(url: URL) -> Path:
    if url.host:
        raise ConfigurationError("A SQLite URL has three slashes before its file: sqlite:///a.db.")
    if not url.database or url.database == ":memory:" or url.database.startswith("file:"):
        raise ConfigurationError(
            "SQLite needs a plain file, so that jobs outlive the process: sqlite:///file.db. "
            "For tests, use ensue.testing.isolated(app)."
        )
    try:
        file = Path(url.database).expanduser().absolute()
        if b"\0" not in str(file).encode():
            return file
    except (RuntimeError, ValueError):  # no such user, or a folder's name is not UTF-8
        pass
    raise ConfigurationError(
        f"The SQLite URL's file, {url.database!r:.80}, is not a path that can be used. "
        "Write it whole, in UTF-8: sqlite:////data/file.db."
    )


def describe(url: URL) -> str:
    return URL.create(
        url.get_backend_name(), url.username, None, url.host, url.port, url.database
    ).render_as_string()


def same_database(ours: URL, theirs: URL) -> bool:
    """Hosts are not compared, since one server has many names."""
    if DIALECTS.get(theirs.get_backend_name()) is not DIALECTS[ours.get_backend_name()]:
        return False
    if ours.database == theirs.database:
        return True
    if ours.get_backend_name() == "sqlite":
        file = (theirs.database or "").removeprefix("file:")
        return Path(file).resolve() == Path(ours.database or "").resolve()
    return not (ours.database and theirs.database)
