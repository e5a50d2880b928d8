"""Finding the app, or the database, that a command is for."""

from __future__ import annotations

import importlib
import os
import sys
import tomllib
import traceback
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import ensue
from ensue.cli.startup import preload
from ensue.errors import ConfigurationError, EnsueError

if TYPE_CHECKING:
    from ensue.app import App

_WAYS = "Pass --app shop:app, set $ENSUE_APP, or set app under [tool.ensue] in pyproject.toml"


class BrokenApp(EnsueError):
    """Importing it raised. The message is the traceback, from the app's own code on."""

    @classmethod
    def by(cls, error: Exception) -> BrokenApp:
        report = traceback.TracebackException.from_exception(error)
        importers = (__file__, str(importlib.__file__), "<frozen importlib")
        report.stack[:] = [each for each in report.stack if not each.filename.startswith(importers)]
        return cls("".join(report.format()).rstrip())


@dataclass(frozen=True)
class Target:
    name: str | None
    """As in shop:app."""
    directory: Path
    """Where it is imported from."""

    @classmethod
    def find(cls, given: str | None) -> Target:
        here = Path.cwd()
        if name := (given or "").strip() or os.environ.get("ENSUE_APP", "").strip():
            return cls(name, here)
        for directory in (here, *here.parents):
            if (file := directory / "pyproject.toml").is_file():
                return cls(_configured_name(file), directory)
        return cls(None, here)

    def app(self) -> App:
        if not self.name:
            raise ConfigurationError(f"This command needs your app. {_WAYS}.")
        path, _, attribute = (part.strip() for part in self.name.partition(":"))
        module_name = path.removeprefix("./").removesuffix(".py").replace("/", ".")
        if not all(module_name.split(".")) or "/" in attribute:
            # Not repeated: it may be a database URL.
            raise ConfigurationError("An app is named as module or module:attribute: shop:app.")
        preload("ensue.app")
        sys.path.insert(0, str(self.directory))
        module = _import(module_name, self.directory)
        return _named_app(module, attribute) if attribute else _only_app(module)

    def app_or_database(self, *, create: bool = False) -> App:
        """The named app, or else a bare one on the default database, which creates no tables."""
        if self.name:
            return self.app()
        preload("ensue.app")
        from ensue.storage import urls

        url = urls.parse(urls.default_url())
        if url.get_backend_name() == "sqlite" and not (create or Path(url.database or "").exists()):
            raise ConfigurationError(
                f"No app is named, and there is no database at {url.database}. {_WAYS}; "
                "or set $ENSUE_DATABASE_URL to a database that exists."
            )
        return ensue.App(url, migrate=False)


def _configured_name(file: Path) -> str | None:
    try:
        name = tomllib.loads(file.read_text("utf-8")).get("tool", {}).get("ensue", {}).get("app")
    except (OSError, ValueError, AttributeError) as error:
        raise ConfigurationError(f"Cannot read [tool.ensue] in {file}: {error}.") from None
    if name is not None and not isinstance(name, str):
        raise ConfigurationError(f'In {file}, write [tool.ensue]\'s app as text: app = "shop:app".')
    return name


def _import(name: str, directory: Path) -> ModuleType:
    try:
        return importlib.import_module(name)
    except EnsueError:
        raise
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")):
            raise BrokenApp.by(error) from None
        raise ConfigurationError(
            f"There is no module {name!r} in {directory} or on Python's path. "
            "Check the name, or run this from the folder that holds it."
        ) from None


def _named_app(module: ModuleType, attribute: str) -> App:
    try:
        found = attrgetter(attribute)(module)
    except AttributeError:
        found = None
    if isinstance(found, ensue.App):
        return found
    problem = "does not exist" if found is None else f"is a {type(found).__name__}, not an App"
    choices = " or ".join(_apps_in(module).values()) or "a module that holds an ensue.App"
    raise ConfigurationError(f"{module.__name__}:{attribute} {problem}. Name {choices}.")


def _only_app(module: ModuleType) -> App:
    apps = _apps_in(module)
    if not apps:
        raise ConfigurationError(f"{module.__name__} holds no ensue.App. Name a module that does.")
    if len(apps) > 1:
        choices = " or ".join(apps.values())
        raise ConfigurationError(f"{module.__name__} holds several apps. Name {choices}.")
    return next(iter(apps))


def _apps_in(module: ModuleType) -> dict[App, str]:
    # Not isinstance, which would wake lazy proxies such as Flask's `request`.
    return {
        value: f"{module.__name__}:{name}"
        for name, value in vars(module).items()
        if issubclass(type(value), ensue.App)
    }
