"""Signed posts to a real server: the plugin's batches, and WooCommerce's webhooks."""

import base64
import hmac
import json
import socket
import time
from contextlib import closing, contextmanager
from threading import Thread

import httpx
import pytest
import uvicorn
from sqlalchemy import create_engine, text
from starlette.responses import PlainTextResponse

from ensue import App
from ensue.wordpress import Site, WooWebhook
from support import wait_until
from support.databases import sync_url
from support.wordpress import ADMIN_PASSWORD, SECRET, stored

on_sqlite = pytest.mark.only("sqlite")

BATCH = json.dumps([{"uid": "1", "hook": "step", "payload": '{"args":{"number":1}}'}]).encode()


@contextmanager
def serving(endpoint):
    server = uvicorn.Server(uvicorn.Config(endpoint, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            wait_until(lambda: server.started)
            server.should_exit = True
            thread.join()


class Gateway:
    """Stands before an endpoint, and spoils a request for each of its `mishaps`."""

    def __init__(self, endpoint):
        self.endpoint, self.mishaps, self.requests = endpoint, [], 0

    async def __call__(self, scope, receive, send):
        async def lose(message):
            pass

        self.requests += 1
        if not self.mishaps:
            await self.endpoint(scope, receive, send)
        elif (mishap := self.mishaps.pop(0)) == "lost reply":
            await self.endpoint(scope, receive, lose)
        else:
            await PlainTextResponse("Back soon", mishap)(scope, receive, send)


@pytest.fixture
def site(app):
    site = Site()
    site.forward("step", args="number")
    app.include(site)
    return site


@pytest.fixture
def gateway(site, wordpress):
    gateway = Gateway(site.endpoint(SECRET))
    with serving(gateway) as client:
        wordpress.install_plugin(site.plugin(post_to=str(client.base_url)))
        yield gateway


def numbers(app):
    return [event.args["number"] for event in stored(app)]


def signed(body, *, secret=SECRET, age=0):
    sent_at = str(int(time.time()) - age)
    signature = hmac.digest(secret.encode(), f"{sent_at}.".encode() + body, "sha256")
    return {"Ensue-Timestamp": sent_at, "Ensue-Signature": signature.hex()}


def woo(body, *, key="hush", topic="order.updated", delivery="d1"):
    signature = base64.b64encode(hmac.digest(key.encode(), body, "sha256")).decode()
    fields = {"Signature": signature, "Topic": topic, "ID": "3", "Delivery-ID": delivery}
    fields["Source"] = "https://example.org/"
    return {f"X-WC-Webhook-{name}": value for name, value in fields.items()}


@on_sqlite
def test_a_batch_is_posted_until_ensue_itself_has_acknowledged_it(app, wordpress, gateway):
    gateway.mishaps = [503, "lost reply", 200]
    printed = wordpress.php("""
        for ( $n = 0; $n < 4; $n++ ) {
            do_action( 'step', $n );
            $began = time();
            do_action( 'ensue_deliver' );
            list( $failures, $next ) = get_site_option( 'ensue_retry', array( 0, $began ) );
            $waiting = (int) $wpdb->get_var( 'SELECT COUNT(*) FROM wp_ensue_outbox' );
            $found[] = array( $failures, $waiting, $next - $began >= 2 ** $n );
            if ( $failures ) {
                update_site_option( 'ensue_retry', array( $failures, time() + 1000 ) );
                do_action( 'ensue_deliver' );
                update_site_option( 'ensue_retry', array( $failures, 0 ) );
            }
        }
        echo json_encode( $found );
    """)
    assert json.loads(printed) == [[1, 1, True], [2, 2, True], [3, 3, True], [0, 0, False]]
    assert (numbers(app), gateway.requests) == ([0, 1, 2, 3], 4)
    assert 'a batch will be sent again: 503 "Back soon"' in wordpress.log()


@on_sqlite
def test_a_command_posts_as_it_ends_and_passes_over_an_open_transaction(app, wordpress, gateway):
    wordpress.php("""
        $wpdb->query( 'START TRANSACTION' );
        do_action( 'step', 'never committed' );
    """)
    assert gateway.requests == 0
    engine = create_engine(sync_url(wordpress.url))
    with engine.begin() as page:
        late = "INSERT INTO wp_ensue_outbox (uid, hook, payload) VALUES ('late', 'step', :payload)"
        page.execute(text(late), {"payload": '{"args":{"number":"late"}}'})
        wordpress.php(r"""
            $wpdb->query( 'SET innodb_lock_wait_timeout = 1' );
            for ( $n = 0; $n < 600; $n++ ) do_action( 'step', $n );
            do_action( 'step', str_repeat( '"', 399000 ) );
        """)
        assert (wordpress.log(), wordpress.outbox()) == ("", [])
    engine.dispose()
    wordpress.php("do_action( 'ensue_deliver' );")
    assert numbers(app) == [*range(600), '"' * 399_000, "late"]


@on_sqlite
def test_a_visitor_never_waits_for_a_post_which_wp_cron_makes(app, wordpress, gateway):
    wordpress.php("""
        _set_cron_array( array_map( function ( $hooks ) {
            return array_intersect_key( $hooks, array( 'ensue_deliver' => 1 ) );
        }, _get_cron_array() ) );
    """)
    with wordpress.serve() as pages:
        reply = pages.post("/wp-login.php", data={"log": "admin", "pwd": ADMIN_PASSWORD})
        assert (reply.status_code, gateway.requests, len(wordpress.outbox())) == (302, 0, 1)
        pages.get("/wp-cron.php")
        wait_until(lambda: not wordpress.outbox())
    assert [event.user.login for event in stored(app)] == ["admin"]


@on_sqlite
def test_hooks_wait_while_the_site_has_no_secret_or_a_wrong_one(app, wordpress, gateway):
    for secret, complaint in [("", "define ENSUE_SECRET"), ("x" * 20, "signature is wrong")]:
        wordpress.define(ENSUE_SECRET=secret)
        wordpress.php("delete_site_option( 'ensue_retry' ); do_action( 'step', 1 );")
        assert complaint in wordpress.log()
    assert (stored(app), len(wordpress.outbox())) == ([], 2)


@on_sqlite
def test_a_forged_stale_or_oversized_batch_stores_nothing(app, site):
    huge = BATCH + b" " * 2**21
    stale = signed(BATCH, age=400)
    refusals = [
        (401, BATCH, {}),
        (401, BATCH, signed(BATCH, secret="another-long-secret")),
        (401, BATCH.replace(b"1}", b"2}"), signed(BATCH)),
        (401, BATCH, signed(BATCH) | {"Ensue-Signature": "é".encode()}),
        (401, BATCH, stale),
        (401, BATCH, stale | {"Ensue-Timestamp": str(int(time.time()))}),
        (401, BATCH, signed(BATCH, age=-400)),
        (413, huge, signed(huge)),
        (413, iter([huge]), signed(huge)),
        *((400, body, signed(body)) for body in (b"{", b"{}", b"[1]", b"\xff", b"[" * 5000)),
    ]
    with serving(site.endpoint(SECRET)) as client:
        for status, body, headers in refusals:
            assert client.post("", content=body, headers=headers).status_code == status, headers
        assert client.get("").status_code == 405
        assert stored(app) == []
        for _ in range(2):
            assert client.post("", content=BATCH, headers=signed(BATCH)).text == "Received 1"
    assert numbers(app) == [1]


def test_a_batch_is_refused_while_our_database_is_away():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with closing(App(f"mysql://ensue@127.0.0.1:{deaf.getsockname()[1]}/ensue")) as app:
            app.include(site := Site())
            assert site.endpoint(SECRET).receive(signed(BATCH), BATCH)[0] == 503


def test_webhooks_that_share_a_delivery_id_are_told_apart_from_a_resend(app, site):
    endpoint = site.woocommerce("hush")
    sent = [
        ("order.updated", "d1", {"id": 1}),
        ("order.updated", "d1", {"id": 2}),
        ("order.created", "d1", {"id": 2}),
        ("order.updated", "d2", {"id": 1}),
        ("action.woocommerce_add_to_cart", "d2", {"action": "add", "arg": "é"}),
    ]
    for topic, delivery, data in sent * 2:
        body = json.dumps(data).encode()
        assert endpoint.receive(woo(body, topic=topic, delivery=delivery), body)[0] == 200
    assert stored(app) == [
        WooWebhook(topic=topic, source="https://example.org/", data=data) for topic, _, data in sent
    ]


@on_sqlite
def test_a_webhooks_secret_is_decoded_as_wordpress_decodes_it(app, site, wordpress):
    secret = "a&amp;b&lt;&gt;&quot;&#039;&#x27;&#38;&apos;&eacute;&#060;é&"
    key = wordpress.php(f"echo wp_specialchars_decode( '{secret}', ENT_QUOTES );")
    endpoint = site.woocommerce(secret)
    assert endpoint.receive(woo(b"{}", key=secret), b"{}")[0] == 401
    assert endpoint.receive(woo(b"{}", key=key), b"{}")[0] == 200, key


@on_sqlite
def test_a_ping_or_a_bad_webhook_stores_nothing(app, site):
    endpoint = site.woocommerce("hush")
    huge = b"{}" + b" " * endpoint.largest
    replies = [
        (200, b"webhook_id=3", {}),
        (401, b"webhook_id=3&more=1", {}),
        (401, b"{}", {}),
        (401, b"{}", woo(b"{}", key="other")),
        (401, b'{"id":2}', woo(b'{"id":1}')),
        (413, huge, woo(huge)),
        (400, b"{}", woo(b"{}", topic="")),
        *((400, body, woo(body)) for body in (b"{", b"", b"[1]", b'{"a":"\xff"}')),
    ]
    with serving(endpoint) as client:
        for status, body, headers in replies:
            assert client.post("", content=body, headers=headers).status_code == status, body[:20]
    assert stored(app) == []
