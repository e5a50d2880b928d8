"""Importing what an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from ensue.errors import ConfigurationError


class MissingExtra(ConfigurationError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package {error.name}. Run: pip install 'ensue[{name}]'"
        ) from None
