"""A throwaway WordPress from Debian's packages. It sends no mail, and reaches only loopback."""

import json
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url

from .databases import autocommit_engine, fresh_database
from .waiting import wait_until

PACKAGE = Path("/usr/share/wordpress")
ADMIN_PASSWORD = "admin-opensesame"
SECRET = "the-secret-of-both-sides"

_CONFIG = """<?php
foreach ( json_decode( file_get_contents( __DIR__ . '/constants.json' ) ) as $name => $value ) {
    define( $name, $value );
}
$table_prefix = 'wp_';
$_SERVER += array_fill_keys( array( 'HTTP_HOST', 'SERVER_NAME', 'REMOTE_ADDR' ), '127.0.0.1' );
define( 'WP_HOME', "http://$_SERVER[HTTP_HOST]" );
define( 'WP_SITEURL', WP_HOME );
require_once ABSPATH . 'wp-includes/plugin.php';
add_filter( 'pre_wp_mail', function () {
    return true;
} );
add_filter( 'pre_http_request', function ( $reply, $args, $url ) {
    $is_a_tests = preg_match( '~^http://127\\.0\\.0\\.1:\\d+/~', $url );
    return $is_a_tests ? $reply : new WP_Error( 'blocked', 'This site reaches only loopback.' );
}, 10, 3 );
require_once ABSPATH . 'wp-settings.php';
"""
# wp-cron.php loads WordPress only if ABSPATH is not yet defined.
_FIRST = """<?php
basename( $_SERVER['SCRIPT_NAME'] ) === 'wp-cron.php' || define( 'ABSPATH', __DIR__ . '/' );
"""
_INSTALL = f"""
require ABSPATH . 'wp-admin/includes/upgrade.php';
wp_install( 'Test', 'admin', 'admin@example.org', false, '', '{ADMIN_PASSWORD}' );
"""


def missing():
    """The Debian packages that are still needed."""
    found = {"php-cli php-mysql": shutil.which("php"), "wordpress": PACKAGE.is_dir()}
    return " ".join(name for name, is_there in found.items() if not is_there)


@contextmanager
def installed(server_url):
    """A site in a fresh database of that MariaDB. Without WordPress, the test is skipped."""
    import pytest  # which the benchmarks do without

    if packages := missing():
        pytest.skip(f"no WordPress: install {packages}")
    with fresh_database(server_url) as url, WordPress(url) as site:
        yield site


def stored(app):
    """Its events, oldest first."""
    return [record.event for record in reversed(app.events.list(limit=None))]


class WordPress:
    """Installed, for the length of a `with` block, in the empty MySQL database at `url`."""

    def __init__(self, url):
        self.url = url

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="ensue-wordpress-"))
        try:
            self._lay_out()
            self.php(_INSTALL, before="define( 'WP_INSTALLING', true );")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.directory)

    def install_plugin(self, source, name="ensue"):
        (self.plugins / f"{name}.php").write_text(source, "utf-8")

    def php(self, code, *, before=""):
        """Runs code inside WordPress, as one request, and returns what it prints."""
        script = f"<?php {before} require ABSPATH . 'wp-load.php'; {code}"
        command = [*self._command(), "-d", "display_errors=stdout"]
        done = subprocess.run(command, input=script.encode(), capture_output=True, timeout=100)
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            raise RuntimeError(f"PHP failed:\n{output[-3000:]}\n{self.log()[-3000:]}")
        return output

    def log(self):
        """What PHP has logged since this was last called."""
        file = self.directory / "errors.log"
        logged = file.read_text(errors="replace") if file.exists() else ""
        file.unlink(missing_ok=True)
        return logged

    def sql(self, statement, *values):
        with autocommit_engine(self.url).connect() as connection:
            result = connection.exec_driver_sql(statement, values)
            return result.all() if result.returns_rows else None

    def outbox(self):
        """The payloads that are waiting."""
        return [row.payload for row in self.sql("SELECT payload FROM wp_ensue_outbox ORDER BY id")]

    def define(self, **constants):
        """As in wp-config.php."""
        self.constants |= constants
        (self.directory / "constants.json").write_text(json.dumps(self.constants))

    @contextmanager
    def serve(self):
        """Yields an HTTP client for the site's pages."""
        import httpx

        log = self.directory / "server.log"
        command = [*self._command(), "-S", "127.0.0.1:0", "-t", self.directory]
        with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
            try:
                wait_until(lambda: ") started" in log.read_text())
                address = re.search(r"http://[\d.:]+", log.read_text())[0]
                with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                    yield client
            finally:
                server.kill()

    def _lay_out(self):
        """The package's own wp-config.php is passed over, since ABSPATH is here."""
        for entry in PACKAGE.glob("[!.]*"):
            if entry.is_file():
                shutil.copy(entry, self.directory)
            elif entry.name != "wp-content":
                (self.directory / entry.name).symlink_to(entry)
        self.plugins = self.directory / "wp-content" / "mu-plugins"
        self.plugins.mkdir(parents=True)
        (self.directory / "wp-config.php").write_text(_CONFIG)
        (self.directory / "first.php").write_text(_FIRST)
        url, self.constants = make_url(self.url), {}
        self.define(
            DB_NAME=url.database,
            DB_USER=url.username,
            DB_PASSWORD=url.password or "",
            DB_HOST=f"{url.host}:{url.port or 3306}",
            DB_CHARSET="utf8mb4",
            DISABLE_WP_CRON=True,
            AUTOMATIC_UPDATER_DISABLED=True,
            ENSUE_SECRET=SECRET,
        )

    def _command(self):
        settings = {
            "auto_prepend_file": self.directory / "first.php",
            "error_log": self.directory / "errors.log",
            "log_errors": 1,
            "opcache.revalidate_freq": 0,
        }
        return ["php", *(f"-d{name}={value}" for name, value in settings.items())]
