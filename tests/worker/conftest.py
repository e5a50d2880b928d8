from threading import Event

import pytest

from support.watching import Marks, sql


@pytest.fixture
def gate():
    """For handlers to hang on. It opens when the test ends, so that their threads do too."""
    gate = Event()
    yield gate
    gate.set()


@pytest.fixture
def marks(tmp_path):
    """Kept in the folder of the project, where its handlers find them."""
    return Marks(tmp_path)


@pytest.fixture
def ledger(engine):
    """Makes the user's own table `ledger (n)`, and returns a function that reads it."""
    sql(engine, "CREATE TABLE ledger (n INTEGER)")
    return lambda: [n for (n,) in sql(engine, "SELECT n FROM ledger ORDER BY n")]
