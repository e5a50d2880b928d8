import pytest

from ensue.testing import isolated


@pytest.fixture
def t(app, url):
    """The app's own database, with a clock that can be moved."""
    with isolated(app, url) as t:
        yield t
