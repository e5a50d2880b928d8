"""Fixtures for projects that use Ensue. pytest always loads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import chdir
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ensue.app import App
    from ensue.testing import Isolated


@pytest.fixture(scope="session")
def ensue_app(pytestconfig: pytest.Config) -> App:
    """The app that $ENSUE_APP or [tool.ensue] names. To choose another, override this fixture."""
    from ensue.cli.target import Target
    from ensue.errors import ConfigurationError

    problem = (
        'Name your app under [tool.ensue] in pyproject.toml (app = "shop:app"), '
        "or return it from a fixture called ensue_app."
    )
    try:
        with chdir(pytestconfig.rootpath):
            target = Target.find(None)
        if target.name:
            return target.app()
    except ConfigurationError as error:
        problem = str(error)
    pytest.fail(problem, pytrace=False)


@pytest.fixture
def ensue_url() -> str | None:
    """To test on a server, override this with the URL of an empty database."""
    return None


@pytest.fixture
def isolated(ensue_app: App, ensue_url: str | None) -> Iterator[Isolated]:
    """Points the app at a throwaway database, as `ensue.testing.isolated` does."""
    from ensue import testing

    with testing.isolated(ensue_app, ensue_url) as throwaway:
        yield throwaway
