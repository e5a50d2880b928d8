"""Throwaway PostgreSQL, MariaDB and MySQL servers on loopback, started from installed binaries."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from sqlalchemy.exc import DBAPIError

from . import processes
from .databases import autocommit_engine
from .waiting import wait_until

# PostgreSQL refuses to run as root.
RUN_AS = "nobody" if os.geteuid() == 0 else None


class Server:
    """Runs for the length of a `with` block. A durable one has the stock settings."""

    def __init__(self, *, durable=True):
        self.durable = durable
        self.port = _free_port()
        self.url = self.url_template.format(port=self.port)
        self._process = None

    @classmethod
    def missing_binaries(cls):
        return [name for name in cls.binaries if _find(name) is None]

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="ensue-server-"))
        try:
            if RUN_AS:
                shutil.chown(self.directory, RUN_AS)
            self._launch(self._install_command())
            if self._process.wait():
                raise self._failure()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._end(self.abort_signal)
        shutil.rmtree(self.directory)

    def start(self):
        """Start on the same port and data as before, and return once queries are answered."""
        self._launch(self._serve_command())
        wait_until(self._answers, timeout=90)

    def stop(self):
        """Shut down cleanly, disconnecting every client."""
        self._end(self.stop_signal)

    def crash(self):
        """kill -9 every process of the server."""
        leader = psutil.Process(self._process.pid)
        leader.suspend()  # Or it could fork a child that we miss.
        processes.kill([leader, *leader.children(recursive=True)])
        self._process.wait()

    def _launch(self, command):
        with (self.directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                [_find(command[0]), *command[1:]],
                cwd=self.directory,
                user=RUN_AS,
                env={**os.environ, "TMPDIR": str(self.directory), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _end(self, number):
        if self._process:
            self._process.send_signal(number)
            self._process.wait()

    def _answers(self):
        if self._process.poll() is not None:
            raise self._failure()
        with suppress(DBAPIError), autocommit_engine(self.url).connect():
            return True
        return False

    def _failure(self):
        log = (self.directory / "log").read_text(errors="replace")
        return RuntimeError(f"{self._process.args[0]} failed:\n{log[-3000:]}")


class PostgreSQL(Server):
    binaries = ("initdb", "postgres")
    url_template = "postgresql://ensue@127.0.0.1:{port}/postgres"
    stop_signal = signal.SIGINT
    abort_signal = signal.SIGQUIT

    def _install_command(self):
        return ["initdb", "-D", "data", "-U", "ensue", "-A", "trust", "-E", "UTF8", "--no-sync"]

    def _serve_command(self):
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
        if not self.durable:
            settings += ["fsync=off", "full_page_writes=off", "max_connections=400"]
        return ["postgres", "-D", "data", *(f"--{setting}" for setting in settings)]


class MariaDB(Server):
    binaries = ("mariadb-install-db", "mariadbd")
    url_template = "mysql://root@127.0.0.1:{port}/test"
    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGKILL

    def _install_command(self):
        return ["mariadb-install-db", *self._options(), "--auth-root-authentication-method=normal"]

    def _serve_command(self):
        return [
            "mariadbd",
            *self._options(),
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--socket=socket",
            "--character-set-server=utf8mb4",
        ]

    def _options(self):
        options = ["--no-defaults", f"--datadir={self.directory / 'data'}", "--skip-name-resolve"]
        if not self.durable:
            options += [
                "--debug-no-sync",
                "--innodb-flush-method=nosync",
                "--innodb-flush-log-at-trx-commit=0",
                "--innodb-doublewrite=0",
                "--innodb-file-per-table=0",
                "--max-connections=400",
            ]
        return options


class OracleMySQL(Server):
    binaries = ("mysqld",)
    url_template = MariaDB.url_template
    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGKILL

    def _install_command(self):
        (self.directory / "first.sql").write_text("CREATE DATABASE test;\n")
        first = f"--init-file={self.directory / 'first.sql'}"
        return ["mysqld", *self._options(), "--initialize-insecure", first]

    def _serve_command(self):
        address = [f"--port={self.port}", "--bind-address=127.0.0.1", "--socket=socket"]
        return ["mysqld", *self._options(), *address, "--mysqlx=0"]

    def _options(self):
        options = ["--no-defaults", f"--datadir={self.directory / 'data'}"]
        if not self.durable:
            options += [
                "--skip-log-bin",
                "--innodb-flush-method=nosync",
                "--innodb-flush-log-at-trx-commit=0",
                "--innodb-doublewrite=0",
                "--innodb-file-per-table=0",
                "--max-connections=400",
            ]
        return options


SERVERS = {
    "postgresql": PostgreSQL,
    "mysql": OracleMySQL if os.environ.get("ENSUE_TEST_ORACLE") else MariaDB,
}


def _find(binary):
    """Debian keeps the server binaries off a normal user's PATH."""
    newest_first = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(
        binary, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, newest_first)])
    )


def _free_port():
    """Below the ephemeral range, where no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
