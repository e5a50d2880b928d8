import pytest

from support.watching import sql


@pytest.fixture
def ledger(engine):
    """Makes the user's own table `ledger (n)`, and returns a function that reads it."""
    sql(engine, "CREATE TABLE ledger (n INTEGER)")
    return lambda: [n for (n,) in sql(engine, "SELECT n FROM ledger ORDER BY n")]
