from threading import Event

import pytest

from ensue.testing import isolated
from support.watching import Marks


@pytest.fixture
def gate():
    """For handlers to hang on. It opens when the test ends, so that their threads do too."""
    gate = Event()
    yield gate
    gate.set()


@pytest.fixture
def marks(tmp_path):
    return Marks(tmp_path)


@pytest.fixture
def t(app, url):
    """The app's own database, with a clock that can be moved."""
    with isolated(app, url) as t:
        yield t
