"""What the plugin records inside a real WordPress, and what it costs the page."""

import json
import uuid
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from ensue import ConfigurationError, Event
from ensue.wordpress import (
    CommentPosted,
    HookFired,
    PostSaved,
    PostStatusChanged,
    Site,
    UserLoggedIn,
    UserRegistered,
    UserUpdated,
)
from support.wordpress import ADMIN_PASSWORD, stored

LOGIN = {"log": "admin", "pwd": ADMIN_PASSWORD}


class OrderPaid(Event):
    order_id: int
    total: float
    reference: str
    items: list[int]
    extras: dict[str, str]
    coupon: int | None = None


def taken(app):
    app.drain()
    return stored(app)


def test_a_user_is_recorded_as_they_were_and_as_they_are(wordpress, connect):
    app = connect()
    wordpress.php("""
        $id = wp_insert_user( wp_slash( array(
            'user_login' => 'zoe', 'user_pass' => 'x', 'user_email' => 'zoe@example.org',
            'display_name' => "Zoë O'Neil 🎉", 'role' => 'author',
            'user_registered' => '2020-01-02 03:04:05',
        ) ) );
        wp_update_user( array( 'ID' => $id, 'user_email' => 'z@example.org', 'role' => 'editor' ) );
        wp_update_user( array( 'ID' => $id, 'user_url' => 'https://example.org' ) );
        do_action( 'user_register', 1 );
    """)
    registered, promoted, moved, announced = taken(app)
    user = registered.user
    assert type(registered) is UserRegistered
    assert (user.id, user.login, user.email, user.roles) == (
        2,
        "zoe",
        "zoe@example.org",
        ["author"],
    )
    assert user.display_name == "Zoë O'Neil 🎉"
    assert user.registered == datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
    editor = replace(user, email="z@example.org", roles=["editor"])
    assert type(promoted) is UserUpdated
    assert (promoted.user.old, promoted.user.new) == (user, editor)
    assert (moved.user.old, moved.user.new) == (editor, replace(editor, url="https://example.org"))
    assert announced.user.login == "admin"
    assert wordpress.log() == ""


def test_posts_are_recorded_but_not_their_revisions_or_auto_drafts(wordpress, connect):
    app = connect()
    revisions = wordpress.php("""
        $id = wp_insert_post( array( 'post_title' => 'Auto', 'post_status' => 'auto-draft' ) );
        $edit = array( 'ID' => $id, 'post_title' => '日本語', 'post_content' => '100% "a"' );
        wp_update_post( $edit + array( 'post_status' => 'draft' ) );
        wp_update_post( array( 'ID' => $id, 'post_content' => 'b' ) );
        wp_update_post( array( 'ID' => $id, 'post_status' => 'publish' ) );
        wp_trash_post( $id );
        echo count( wp_get_post_revisions( $id ) );
    """)
    events = taken(app)
    assert int(revisions) == 2
    changes = [(each.old, each.new) for each in events if type(each) is PostStatusChanged]
    assert changes == [("auto-draft", "draft"), ("draft", "publish"), ("publish", "trash")]
    made, edited, published, trashed = (each.post for each in events if type(each) is PostSaved)
    assert made.old is None
    assert (made.new.title, made.new.content, made.new.date) == ("日本語", '100% "a"', None)
    assert (edited.old, edited.new) == (made.new, replace(made.new, content="b"))
    assert (published.old.status, published.new.status) == ("draft", "publish")
    assert published.new.date.tzinfo is UTC
    assert trashed.new.status == "trash"
    assert wordpress.log() == ""


def test_a_huge_post_is_cut_and_invalid_text_is_replaced(wordpress, connect):
    app = connect({"odd": "text,map"}, events=[PostSaved])
    wordpress.php(r"""
        kses_remove_filters();
        wp_insert_post( array( 'post_title' => 'Long', 'post_content' => str_repeat( 'x', 7e5 ) ) );
        wp_insert_post( array( 'post_title' => 'Huge', 'post_content' => str_repeat( 'é', 1e6 ) ) );
        do_action( 'odd', "a\xff\x00b", array( "k\xff" => INF ) );
    """)
    long, huge, odd = taken(app)
    assert long.post.new.content == "x" * 700_000
    assert (huge.post.new.title, huge.post.new.content) == ("Huge", "é" * 33_333 + "[cut]")
    assert odd.args == {"text": "a\ufffd\x00b", "map": {"k\ufffd": None}}


def test_the_login_and_comment_forms_give_events(wordpress, connect):
    app = connect()
    comment = {"comment_post_ID": 1, "author": "Åsa", "email": "a@example.org", "comment": "Hej!"}
    with wordpress.serve() as pages:
        assert pages.post("/wp-comments-post.php", data=comment).status_code == 302
        assert pages.post("/wp-login.php", data=LOGIN | {"pwd": "wrong"}).status_code == 200
        assert pages.post("/wp-login.php", data=LOGIN).status_code == 302
    posted, logged_in = taken(app)
    assert (type(posted), type(logged_in)) == (CommentPosted, UserLoggedIn)
    found = posted.comment
    assert (found.post_id, found.user_id, found.status) == (1, 0, "pending")
    assert (found.author, found.email, found.content) == ("Åsa", "a@example.org", "Hej!")
    assert (logged_in.user.login, logged_in.user.roles) == ("admin", ["administrator"])
    origin = app.events.list()[0].meta["wordpress"]
    assert (origin["site"], origin["hook"], origin["blog_id"]) == ("wordpress", "wp_login", 1)


def test_any_hook_is_forwarded_as_plain_values(wordpress, connect):
    app = connect({"shop/thing": "first,_,third", "price": "value", "bare": ""}, events=[])
    filtered = wordpress.php("""
        class Cart { public $items = array( 1 ); public $self; private $hidden = 'no'; }
        class Angry implements JsonSerializable {
            #[ReturnTypeWillChange]
            function jsonSerialize() { throw new Error( 'no' ); }
        }
        $cart = new Cart();
        $cart->self = $cart;
        $odd = array( new Angry(), tmpfile(), function () {} );
        $error = new WP_Error( 'bad_key', 'No' );
        $loop = array();
        $loop[0] = &$loop;
        $loop[1] = &$loop;
        do_action( 'shop/thing', '7', 'skipped', array(), 'unnamed' );
        do_action( 'shop/thing', $cart, new Angry(), $odd );
        do_action( 'shop/thing', new DateTime( '2020-01-02Z' ), 0, $error );
        do_action( 'shop/thing', $loop, $loop, get_post( 1 ) );
        do_action( 'bare', 'unnamed' );
        foreach ( array( $cart, null, false, 1.5, "\\xff" ) as $value ) {
            echo (int) ( apply_filters( 'price', $value, 2 ) === $value );
        }
    """)
    plain, objects, known, endless, bare, *prices = taken(app)
    assert plain == HookFired(hook="shop/thing", args={"first": "7", "third": []})
    assert objects.args == {"first": {"items": [1], "self": None}, "third": [None, None, []]}
    assert known.args == {
        "first": "2020-01-02T00:00:00+00:00",
        "third": {"codes": ["bad_key"], "messages": ["No"]},
    }
    assert endless.args["third"]["title"] == "Hello world!"
    assert bare.args == {}
    assert (filtered, len(prices)) == ("11111", 5)
    assert wordpress.log() == ""


def test_a_class_types_a_hook_and_what_does_not_fit_it_is_a_dead_letter(wordpress, connect):
    app, seen = connect({"paid": OrderPaid}), []

    @app.subscriber
    def note(event: OrderPaid) -> None:
        seen.append(event)

    wordpress.php("""
        do_action( 'paid', '7', '9.50', 123, array( 2 => '4', 5 => 6 ), array(), false );
        do_action( 'paid', 'seven', 1, 'r', array(), array() );
        do_action( 'paid', 8, 1, 'r', array(), array( 'a' => 'b' ) );
    """)
    app.drain()
    assert seen == [
        OrderPaid(order_id=7, total=9.5, reference="123", items=[4, 6], extras={}),
        OrderPaid(order_id=8, total=1, reference="r", items=[], extras={"a": "b"}),
    ]
    (dead,) = app.jobs.list(state="dead")
    assert "order_id" in dead.error
    assert app.events.get(dead.event_id).data["order_id"] == "seven"
    assert wordpress.outbox() == []


def test_an_event_commits_with_the_pages_transaction_and_leaves_its_last_query(wordpress, connect):
    app = connect({"step": "number"})
    left = wordpress.php("""
        foreach ( array( 'ROLLBACK', 'COMMIT' ) as $number => $end ) {
            $wpdb->query( 'START TRANSACTION' );
            do_action( 'step', $number );
            $wpdb->query( $end );
        }
        $wpdb->insert( $wpdb->postmeta, array( 'meta_id' => 77 ) );
        $wpdb->query( 'SELECT 5 UNION SELECT 6' );
        do_action( 'step', 2 );
        echo json_encode( array( $wpdb->insert_id, $wpdb->num_rows, $wpdb->get_col() ) );
    """)
    assert json.loads(left) == [77, 2, ["5", "6"]]
    assert [event.args["number"] for event in taken(app)] == [1, 2]


def test_a_dropped_table_is_made_again_but_never_inside_a_transaction(wordpress, connect):
    app = connect({"step": "number"})
    printed = wordpress.php("""
        $wpdb->show_errors();
        $wpdb->query( 'DROP TABLE wp_ensue_outbox' );
        $wpdb->query( 'START TRANSACTION' );
        $wpdb->insert( $wpdb->postmeta, array( 'meta_id' => 77 ) );
        do_action( 'step', 0 );
        $wpdb->query( 'ROLLBACK' );
        do_action( 'step', 1 );
        echo $wpdb->insert_id, $wpdb->last_error;
    """)
    assert printed == "77"
    assert wordpress.sql("SELECT 1 FROM wp_postmeta WHERE meta_id = 77") == []
    assert [event.args["number"] for event in taken(app)] == [1]
    assert "Ensue: step was not recorded" in wordpress.log()


def test_pages_work_when_the_plugin_may_not_write(wordpress, connect):
    connect()
    name = f"ensue_{uuid.uuid4().hex[:16]}"
    user = f"{name}@'127.0.0.1'"
    wordpress.sql(f"CREATE USER {user}")
    try:
        for (table,) in wordpress.sql("SHOW TABLES"):
            wordpress.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user}")
        wordpress.define(DB_USER=name, DB_PASSWORD="", WP_DEBUG=True)
        with wordpress.serve() as pages:
            form, reply = pages.get("/wp-login.php"), pages.post("/wp-login.php", data=LOGIN)
    finally:
        wordpress.sql(f"DROP USER {user}")
    assert (form.status_code, "denied" in form.text) == (200, False)
    assert (reply.status_code, reply.text) == (302, "")
    logged = wordpress.log()
    assert "CREATE command denied" in logged
    assert "wp_login was not recorded: INSERT command denied" in logged


def test_a_hook_costs_one_insert_and_a_page_without_one_costs_nothing(wordpress):
    wordpress.define(SAVEQUERIES=True)
    code = """
        $queries = array( 'load' => $wpdb->queries );
        $wpdb->queries = array();
        $id = wp_create_user( uniqid(), 'x' );
        wp_update_user( array( 'ID' => $id, 'display_name' => 'É' ) );
        do_action( 'wp_login', 'admin', get_userdata( 1 ) );
        $post = wp_insert_post( array( 'post_title' => 'É' ) );
        wp_insert_comment( array( 'comment_post_ID' => $post ) );
        do_action( 'thing', 'É', get_post( $post ) );
        add_action( 'shutdown', function () use ( $queries, $wpdb ) {
            $queries['work'] = $wpdb->queries;
            echo json_encode( $queries );
        }, PHP_INT_MAX );
    """

    def queries():
        wordpress.php(code)  # which settles options and makes the table
        found = json.loads(wordpress.php(code))
        return [[query[0] for query in found[part]] for part in ("load", "work")]

    load_alone, work_alone = queries()
    site = Site()
    site.forward("thing", args="text,post")
    wordpress.install_plugin(site.plugin())
    load, work = queries()
    assert load == load_alone
    ours = [query for query in work if query.startswith("INSERT INTO wp_ensue_outbox")]
    assert len(ours) == len(work) - len(work_alone) == 7


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Site().forward("all"), "is no hook"),
        (lambda: Site().forward("two words"), "is no hook"),
        (lambda: Site().forward("paid", args="a,a"), "distinct names"),
        (lambda: Site().forward("paid", OrderPaid, args="id"), "has no field 'id'"),
        (lambda: Site().forward("paid", dict), "takes an Event class"),
        (lambda: Site(events=[OrderPaid]), "not a ready event"),
        (lambda: Site("sqlite:///site.db"), "begins with mysql"),
        (lambda: Site("mysql://127.0.0.1/site", prefix="a;b"), "table prefix"),
        (lambda: Site().plugin(post_to="https://me:pw@example.org"), "no password"),
        (lambda: Site().endpoint("short"), "16 characters"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(ConfigurationError, match=message):
        mistake()
