from datetime import UTC, datetime

import pytest

from ensue.testing import isolated


@pytest.fixture
def t(app, url):
    with isolated(app, url) as t:
        yield t


@pytest.fixture
def go_to(t):
    """Moves the database's clock to an instant, given in UTC."""

    def go_to(*fields):
        t.advance(datetime(*fields, tzinfo=UTC) - t.app.status().time)

    return go_to


@pytest.fixture
def tick(app):
    @app.task
    def tick(number: int = 0) -> int:
        return number

    return tick
