"""The WordPress plugin's cost per recorded hook, and how fast a worker empties its outbox."""

import json
import sys
from contextlib import closing, contextmanager
from time import perf_counter

from benchmarks.methods import RATE
from benchmarks.report import AtMost, Measurement, Row, figure
from ensue import App
from ensue.wordpress import Site
from tests.support.databases import BACKENDS, fresh_database
from tests.support.servers import MariaDB
from tests.support.waiting import wait_until
from tests.support.wordpress import WordPress, missing

_TIMED = """
$user = get_userdata( 1 );
$order = array( 'id' => 7, 'status' => 'paid', 'note' => str_repeat( 'x', 100 ) );
%(hook)s;
$row = $wpdb->get_row( 'SELECT uid, hook, payload FROM wp_ensue_outbox', ARRAY_N );
$queries = $wpdb->num_queries;
for ( $n = 0; $n < %(count)d; $n++ ) {
    $began = microtime( true );
    %(work)s;
    $times[] = microtime( true ) - $began;
}
sort( $times );
echo json_encode( array( $times[ $n >> 1 ] * 1e6, ( $wpdb->num_queries - $queries ) / $n ) );
"""


class Ready:
    label = "UserLoggedIn"
    hook = work = "do_action( 'wp_login', 'admin', $user )"


class Forwarded:
    label = "a forwarded hook"
    hook = work = "do_action( 'order_paid', 7, $order )"


class BesideReady(Ready):
    """It writes the row that the hook would."""

    label = "a bare $wpdb INSERT"
    work = """$wpdb->query( $wpdb->prepare(
        'INSERT INTO wp_ensue_outbox (uid, hook, payload) VALUES (%s, %s, %s)', $row
    ) )"""


class BesideForwarded(BesideReady):
    hook = Forwarded.hook


@contextmanager
def _wordpress(url):
    if packages := missing():
        sys.exit(f"Install {packages}, or leave out the plugin suite.")
    site = Site()
    site.forward("order_paid", args="order_id,order")
    with WordPress(url) as wordpress:
        wordpress.install_plugin(site.plugin())
        yield wordpress


def _time(contender, url, count):
    with _wordpress(url) as wordpress:
        code = _TIMED % {"hook": contender.hook, "work": contender.work, "count": count}
        return json.loads(wordpress.php(code))


@figure("{:.0f} µs")
def time_per_hook(contender, url, scale):
    """The median, with a commit each."""
    return _time(contender, url, int(3000 * scale))[0]


@figure("{:g}")
def queries_per_hook(contender, url, scale):
    return _time(contender, url, 100)[1]


@figure(RATE)
def outbox_rows(contender, url, scale):
    """From a worker's start until the outbox, on a server of its own, is empty."""
    count = int(30_000 * scale)
    with (
        MariaDB() as server,
        fresh_database(server.url) as site_url,
        _wordpress(site_url) as wordpress,
        closing(App(url)) as app,
    ):
        wordpress.php(f"""
            $user = get_userdata( 1 );
            $wpdb->query( 'START TRANSACTION' );
            for ( $n = 0; $n < {count}; $n++ ) {contender.hook};
            $wpdb->query( 'COMMIT' );
        """)
        app.include(Site(site_url))
        app.migrate()
        began = perf_counter()
        with app.worker():
            wait_until(lambda: not wordpress.sql("SELECT 1 FROM wp_ensue_outbox LIMIT 1"), 600)
            seconds = perf_counter() - began
        if (found := app.events.count()) != count:
            raise RuntimeError(f"{found} of {count} rows became events")
    return count / seconds


ROWS = [
    *(
        Row(Measurement(time_per_hook, ours, "mysql"), Measurement(time_per_hook, bare, "mysql"))
        for ours, bare in [(Ready, BesideReady), (Forwarded, BesideForwarded)]
    ),
    *(
        Row(Measurement(queries_per_hook, ours, "mysql"), target=AtMost(1))
        for ours in (Ready, Forwarded)
    ),
    *(Row(Measurement(outbox_rows, Ready, backend)) for backend in BACKENDS),
]
