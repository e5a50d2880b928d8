"""The way in to a site's own database."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from sqlalchemy import URL

from ensue.errors import ConfigurationError, NotFound
from ensue.storage import urls
from ensue.storage.pool import Pool
from ensue.storage.transaction import Transaction

T = TypeVar("T")

_PREFIX = re.compile(r"[A-Za-z0-9_]*")  # all that WordPress allows, and so safe to put in SQL
_TABLES = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
_DENIED, _NO_TABLE = (1044, 1142, 1143), 1146


class Tables:
    """Making one opens nothing."""

    def __init__(self, url: str | URL, prefix: str | None) -> None:
        self.url = urls.parse(url)
        if self.url.get_backend_name() != "mysql":
            raise ConfigurationError("A WordPress database's URL begins with mysql://.")
        self._prefix = prefix and prefix.strip()
        if not _PREFIX.fullmatch(self._prefix or ""):
            raise ConfigurationError(f"A table prefix is letters, digits and _, not {prefix!r}.")
        self._found: dict[str, str] = {}

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.url, None)

    def run(self, work: Callable[[Transaction], T], *, atomic: bool = True) -> T:
        try:
            return self._pool.run(work, atomic=atomic)[0]
        except self._pool.engine.dialect.loaded_dbapi.Error as error:
            code, message = [*error.args, None, None][:2]
            if code in _DENIED:
                raise ConfigurationError(f"{message}. Grant that to the URL's user.") from None
            if code == _NO_TABLE:
                self._found.clear()
                raise NotFound(f"{message}. Check the site's database and prefix.") from None
            raise

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.run(work, atomic=False)

    def prefix_of(self, table: str, cure: str) -> str:
        """The one that was given, or else the only one that such a table has."""
        if table not in self._found:
            names = self.read(lambda tx: tx.column(_TABLES))
            prefixes = {name.removesuffix(table) for name in names if name.endswith(table)}
            found = sorted(filter(_PREFIX.fullmatch, prefixes))
            if self._prefix is None and len(found) > 1:
                raise ConfigurationError(
                    f"{self._pool.name} holds several sites. Give a prefix: {', '.join(found)}."
                )
            if not found or self._prefix not in (None, *found):
                wanted = f"{'…' if self._prefix is None else self._prefix}{table}"
                cure = f"Give one of these prefixes: {', '.join(found)}." if found else cure
                raise NotFound(f"{self._pool.name} has no table {wanted}. {cure}")
            self._found[table] = found[0] if self._prefix is None else self._prefix
        return self._found[table]

    def close(self) -> None:
        if "_pool" in vars(self):
            self._pool.close()
