import os

import pytest

from ensue import App
from ensue.wordpress import Site
from support import scheduler, shared
from support.servers import MariaDB
from support.wordpress import installed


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
    with installed(mariadb) as site:
        yield site


@pytest.fixture
def queue(mariadb):
    """A database for Action Scheduler's tables, with no WordPress."""
    with scheduler.empty_site(mariadb) as queue:
        yield queue


@pytest.fixture
def connect(wordpress, tmp_path):
    """Installs the plugin, and returns an app that reads its outbox.

    `hooks` gives each forwarded hook its event class, or its arguments' names.
    """
    app = App(f"sqlite:///{tmp_path / 'connected.db'}")

    def connect(hooks=(), **options):
        site = Site(wordpress.url, **options)
        for hook, how in dict(hooks).items():
            site.forward(hook, args=how) if isinstance(how, str) else site.forward(hook, how)
        app.include(site)
        wordpress.install_plugin(site.plugin())
        return app

    yield connect
    app.close()
