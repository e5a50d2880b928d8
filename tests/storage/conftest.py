import pytest
from sqlalchemy import text


@pytest.fixture
def orders(engine):
    """Makes a table of the application's own, and gives a function that reads its ids."""
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id INTEGER PRIMARY KEY)"))

    def read():
        with engine.connect() as connection:
            return connection.scalars(text("SELECT id FROM orders ORDER BY id")).all()

    return read


@pytest.fixture
def work(app):
    return app.task(lambda value=None: value, name="work")
