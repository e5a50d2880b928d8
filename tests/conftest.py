"""Fixtures that run a test on every database.

Servers come from $ENSUE_TEST_POSTGRES_URL and $ENSUE_TEST_MYSQL_URL, or else are started from
installed binaries, or else their cases are skipped.
"""

import gc
import os
import signal
import tempfile
from pathlib import Path
from threading import Event

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import create_engine

import ensue
from support import shared
from support.databases import BACKENDS, async_url, fresh_database, sync_url
from support.pooler import PgBouncer
from support.project import Project
from support.servers import SERVERS
from support.watching import Marks

SERVER_VARIABLES = {"postgresql": "ENSUE_TEST_POSTGRES_URL", "mysql": "ENSUE_TEST_MYSQL_URL"}
RUN = pytest.StashKey[tuple[str, int]]()

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")
    parser.addoption("--pgbouncer", action="store_true", help="reach PostgreSQL through PgBouncer")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # No test may find the developer's own application or database.
    for variable in ("ENSUE_APP", "ENSUE_DATABASE_URL"):
        os.environ.pop(variable, None)
    if hasattr(config, "workerinput"):
        config.stash[RUN] = config.workerinput["run"]
        return
    directory = tempfile.TemporaryDirectory(prefix="ensue-run-")
    config.add_cleanup(directory.cleanup)
    config.add_cleanup(lambda: shared.remove_servers(directory.name))
    config.stash[RUN] = (directory.name, os.getpid())


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan all the libraries that the tests import


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["run"] = node.config.stash[RUN]


def pytest_generate_tests(metafunc):
    if "backend" not in metafunc.fixturenames:
        return
    possible = tuple(SERVERS) if "private_server" in metafunc.fixturenames else BACKENDS
    only = metafunc.definition.get_closest_marker("only")
    chosen = only.args if only else possible
    if not chosen or not set(chosen) <= set(possible):
        pytest.fail(f"only{chosen} must choose among {possible}", pytrace=False)
    metafunc.parametrize("backend", chosen, indirect=True)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)


def _forbid_skip(report, config):
    if config.getoption("no_skips") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (--no-skips forbids this)"
    return report


def _is_pooled(backend, request):
    wanted = backend == "postgresql" and request.config.getoption("pgbouncer")
    return wanted and not request.node.get_closest_marker("unpooled")


def _require_binaries(backend, alternative=""):
    if missing := SERVERS[backend].missing_binaries():
        pytest.skip(f"no {backend} server: install {' and '.join(missing)}{alternative}")


@pytest.fixture
def backend(request):
    """Each of sqlite, postgresql and mysql, or those named by `@pytest.mark.only(...)`."""
    return request.param


@pytest.fixture
def url(backend, request, tmp_path):
    """An empty database. It is on `private_server` if the test has one."""
    if "private_server" in request.fixturenames:
        yield request.getfixturevalue("private_server").url
    elif backend == "sqlite":
        yield f"sqlite:///{tmp_path / 'test.db'}"
    else:
        variable = SERVER_VARIABLES[backend]
        if not (server := os.environ.get(variable)):
            _require_binaries(backend, f", or set ${variable}")
            server = shared.server_url(backend, *request.config.stash[RUN])
        with fresh_database(server) as database:
            if _is_pooled(backend, request):
                with PgBouncer(database, size=60) as pooler:
                    yield pooler.url
            else:
                yield database


@pytest.fixture
def private_server(backend):
    """A durable server for this test alone to stop, crash and start."""
    _require_binaries(backend)
    with SERVERS[backend]() as server:
        yield server


@pytest.fixture
def app(url):
    app = ensue.App(url)
    yield app
    app.close()


@pytest.fixture
def engine(url, backend, request):
    """The application's own way into the database, which Ensue knows nothing about."""
    options = {"prepare_threshold": None} if _is_pooled(backend, request) else {}
    engine = create_engine(sync_url(url), connect_args=options)
    yield engine
    engine.dispose()


@pytest.fixture
def async_engine_url(url):
    """For `create_async_engine`, which must be made and disposed of in the test's own loop."""
    return async_url(url)


@pytest.fixture
def project(url, tmp_path, monkeypatch):
    monkeypatch.setenv("ENSUE_DATABASE_URL", url)
    monkeypatch.syspath_prepend(tmp_path)
    for path in (Path(__file__).parent, tmp_path):
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
    project = Project(tmp_path, url)
    yield project
    project.close()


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
