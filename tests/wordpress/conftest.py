import os

import pytest

from support import shared
from support.databases import fresh_database
from support.servers import MariaDB
from support.wordpress import WordPress, missing


@pytest.fixture(scope="session")
def mariadb(request):
    """The URL of the suite's server, whichever database Ensue itself is on."""
    if server := os.environ.get("ENSUE_TEST_MYSQL_URL"):
        return server
    if binaries := MariaDB.missing_binaries():
        pytest.skip(f"no mysql server: install {' and '.join(binaries)}")
    root = request.config.pluginmanager.get_plugin(
        str(request.config.rootpath / "tests/conftest.py")
    )
    return shared.server_url("mysql", *request.config.stash[root.RUN])


@pytest.fixture
def wordpress(mariadb):
    """A new site. Its `url` is that of its database."""
    if packages := missing():
        pytest.skip(f"no WordPress: install {packages}")
    with fresh_database(mariadb) as url, WordPress(url) as site:
        yield site
