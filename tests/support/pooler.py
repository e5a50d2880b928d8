"""A throwaway PgBouncer in transaction mode, in front of one test database."""

import signal

from sqlalchemy import make_url

from .servers import Server


class PgBouncer(Server):
    binaries = ("pgbouncer",)
    url_template = "postgresql://ensue@127.0.0.1:{port}/pooled"
    stop_signal = abort_signal = signal.SIGKILL

    def __init__(self, behind, size=6):
        super().__init__()
        self._behind, self._size = make_url(behind), size

    def _install_command(self):
        url = self._behind
        parts = {"host": url.host, "port": url.port, "user": url.username, "password": url.password}
        target = " ".join(f"{name}={value}" for name, value in parts.items() if value)
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\npooled = dbname={url.database} {target}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            # So that one client's transactions keep reaching different sessions.
            f"default_pool_size = {self._size}\nserver_round_robin = 1\n"
        )
        return ["pgbouncer", "--version"]

    def _serve_command(self):
        return ["pgbouncer", "pgbouncer.ini"]
