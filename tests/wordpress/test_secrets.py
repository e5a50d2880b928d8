"""No password, hash or key reaches the outbox, whichever hook carries it."""

import json

from support.wordpress import ADMIN_PASSWORD, SECRET, stored

INNOCENT = "a,b,c,d,e,f,g"

ACCOUNT_WORK = """
    require_once ABSPATH . 'wp-admin/includes/admin.php';
    $secrets = array();
    add_filter( 'random_password', function ( $made ) use ( &$secrets ) {
        return $secrets[] = $made;
    }, PHP_INT_MAX );
    $note_hashes = function () use ( &$secrets, $wpdb ) {
        $row = $wpdb->get_row( 'SELECT user_pass, user_activation_key FROM wp_users WHERE ID = 2' );
        array_push( $secrets, $row->user_pass, substr( $row->user_activation_key, 11 ) );
    };
    $id = wp_create_user( 'zoe', 'opensesame-1', 'zoe@example.org' );
    wp_new_user_notification( $id, null, 'both' );
    $note_hashes();
    wp_update_user( array( 'ID' => $id, 'user_pass' => 'opensesame-2' ) );
    wp_signon( array( 'user_login' => 'zoe', 'user_password' => 'opensesame-wrong' ) );
    wp_signon( array( 'user_login' => 'zoe', 'user_password' => 'opensesame-2' ) );
    $secrets = array_merge( $secrets, array_keys( get_user_meta( $id, 'session_tokens', true ) ) );
    retrieve_password( 'zoe' );
    $note_hashes();
    reset_password( get_userdata( $id ), 'opensesame-3' );
    $note_hashes();
    $named = array( 'name' => 'Phone' );
    $made = WP_Application_Passwords::create_new_application_password( $id, $named );
    $secrets[] = $made[1]['password'];
    add_filter( 'application_password_is_api_request', '__return_true' );
    add_filter( 'wp_is_application_passwords_available', '__return_true' );
    wp_authenticate_application_password( null, 'zoe', $made[0] );
    update_option( 'mailserver_pass', 'opensesame-4' );
    get_option( 'mailserver_pass' );
    foreach ( array( 'opensesame-5', 'opensesame-6' ) as $value ) {
        update_option( 'stripe_secret', $value );
        update_option( 'shop', array( 'currency' => 'EUR', 'apiKey' => $value ) );
        update_option( 'packed', json_encode( array( 'token' => $value ) ) );
        update_user_meta( $id, 'github_token', $value );
        set_transient( 'access_token', $value );
    }
    delete_user_meta( $id, 'github_token', 'opensesame-6' );
    wp_insert_post( array( 'post_title' => 'Locked', 'post_password' => 'opensesame-7' ) );
    update_option_new_admin_email( '', 'new@example.org' );
    $secrets[] = get_option( 'adminhash' )['hash'];
    ( new WP_Recovery_Mode_Link_Service(
        new WP_Recovery_Mode_Cookie_Service(), new WP_Recovery_Mode_Key_Service()
    ) )->generate_url();
    wp_send_user_request( wp_create_user_request( 'zoe@example.org', 'export_personal_data' ) );
    wp_remote_post( 'https://example.invalid/?api_key=opensesame-8', array(
        'headers' => array( 'Authorization' => 'Bearer opensesame-9' ),
        'body'    => 'user=zoe&password=opensesame-10',
    ) );
    require_once ABSPATH . 'wp-includes/class-IXR.php';
    require_once ABSPATH . 'wp-includes/class-wp-xmlrpc-server.php';
    wp_set_password( 'opensesame-11', 1 );
    ( new wp_xmlrpc_server() )->wp_newCategory(
        array( 1, 'admin', 'opensesame-11', array( 'name' => 'News' ) )
    );
    $secrets[] = wp_salt();
"""

# With the site rolled back afterwards, a second run fires the same hooks.
FIND_CARRIERS = f"""
    $seen = array();
    add_action( 'all', function ( $hook, ...$args ) use ( &$seen ) {{
        $seen[ $hook ][] = print_r( $args, true );
    }} );
    $wpdb->query( 'START TRANSACTION' );
    {ACCOUNT_WORK}
    $wpdb->query( 'ROLLBACK' );
    $secrets = array_fill_keys( array_filter( $secrets ) + array( -1 => 'opensesame' ), '' );
    echo json_encode( array_keys( array_filter( $seen, function ( $calls ) use ( $secrets ) {{
        return strtr( $text = implode( $calls ), $secrets ) !== $text;
    }} ) ) );
"""


def leaks(wordpress, secrets):
    rows = wordpress.sql("SELECT hook, payload FROM wp_ensue_outbox")
    return {
        hook: f"{secret} in {payload}"[:500]
        for hook, payload in rows
        for secret in filter(None, secrets)
        if json.dumps(secret)[1:-1] in payload
    }


def test_no_core_hook_gives_away_the_secret_that_it_carries(wordpress, connect):
    carriers = set(json.loads(wordpress.php(FIND_CARRIERS)))
    assert carriers >= {
        *("user_register", "profile_update", "authenticate", "wp_login", "set_auth_cookie"),
        *("wp_mail", "retrieve_password_message", "password_reset", "pre_update_option"),
        *("updated_option", "added_user_meta", "wp_create_application_password", "query"),
        *("recovery_mode_begin_url", "xmlrpc_call_success_wp_newCategory", "http_request_args"),
    }
    wordpress.sql("ALTER TABLE wp_users AUTO_INCREMENT = 2")
    connect(dict.fromkeys(carriers, INNOCENT))
    secrets = json.loads(wordpress.php(ACCOUNT_WORK + "echo json_encode( $secrets );"))
    assert {hook for (hook,) in wordpress.sql("SELECT hook FROM wp_ensue_outbox")} >= carriers
    assert leaks(wordpress, [*secrets, "opensesame"]) == {}
    assert wordpress.log() == ""


def test_what_a_visitor_sends_is_known_under_any_name(wordpress, connect):
    hooks = ("audit", "wp_login", "authenticate", "set_logged_in_cookie", "auth_cookie_valid")
    app = connect(dict.fromkeys(hooks, INNOCENT))
    audit = """<?php add_action( 'login_init', function () {
        $cookie = $_COOKIE[ LOGGED_IN_COOKIE ] ?? '-';
        do_action( 'audit', 'Tried ' . ( $_POST['pwd'] ?? '-' ), $cookie, ENSUE_SECRET );
    } );"""
    wordpress.install_plugin(audit, "audit")
    with wordpress.serve() as pages:
        pages.post("/wp-login.php", data={"log": "admin", "pwd": ADMIN_PASSWORD})
        pages.get("/wp-login.php")
        cookies = [each.value for each in pages.cookies.jar if "logged_in" in each.name]
    token, signature = cookies[0].split("%7C")[2:]
    assert leaks(wordpress, [ADMIN_PASSWORD, SECRET, token, signature]) == {}
    app.drain()
    audits = [each.args for each in stored(app) if getattr(each, "hook", "") == "audit"]
    assert audits == [
        {"a": "Tried [removed]", "b": "-", "c": "[removed]"},
        {"a": "Tried -", "b": "[removed]", "c": "[removed]"},
    ]


def test_ordinary_data_survives_beside_secrets(wordpress, connect):
    wordpress.php("")  # the first request saves options of its own
    hooks = {
        "updated_option": "name,old,new",
        "added_user_meta": "_,user_id,key,value",
        "order": "order,link,password,note",
        "query_vars": "names",
    }
    app = connect(hooks, events=[])
    wordpress.php("""
        update_option( 'blogname', 'The key to a secret garden' );
        add_user_meta( 1, 'city', 'Oslo' );
        $order = array(
            'author' => 'Al', 'keywords' => 'a', 'passenger' => 'Bo', 'shipping' => 2,
            'order_key' => 'opensesame', 'secretary' => 'Cy', 'extra' => '{"size":3}',
            'meta' => array(
                array( 'key' => 'colour', 'value' => 'red' ),
                array( 'key' => '_stripe_token', 'value' => 'tok_1' ),
            ),
        );
        $link = 'https://me:pw@example.org/?page=2&key=k1&to=a%3Ftoken%3Dk2';
        do_action( 'order', $order, $link, 'hunter22', 'Sent opensesame and hunter22' );
        apply_filters( 'query_vars', array( 'page' ) );
    """)
    app.drain()
    option, meta, order, query = (event.args for event in stored(app))
    assert option == {"name": "blogname", "old": "Test", "new": "The key to a secret garden"}
    assert meta == {"user_id": 1, "key": "city", "value": "Oslo"}
    assert order == {
        "order": {
            **{"author": "Al", "keywords": "a", "passenger": "Bo", "shipping": 2},
            **{"secretary": "Cy", "extra": '{"size":3}'},
            "meta": [{"key": "colour", "value": "red"}, {"key": "_stripe_token"}],
        },
        "link": "https://me:[removed]@example.org/?page=2&key=[removed]&to=a%3Ftoken%3D[removed]",
        "password": None,
        "note": "Sent [removed] and [removed]",
    }
    assert query == {"names": ["page"]}


def test_secrets_are_found_however_they_are_named(wordpress, connect):
    wordpress.php("")
    app = connect({"added_option": "a,b", "added_user_meta": "a,b,c,d", "sent": "data"}, events=[])
    wordpress.php(r"""
        add_option( 'stripe.secret_key', 'leak' );
        add_user_meta( 1, 'API Key', 'leak' );
        do_action( 'sent', array(
            'SMTPPass' => 'leak', 'AWSKey' => 'leak', 'dbpass' => 'leak', 'userpwd' => 'leak',
            'consumerkey' => 'leak', 'sessionid' => 'leak',
            array( 'name' => 'account[password]', 'value' => 'leak' ),
            array( 'label' => 'Password', 'value' => 'leak' ),
            'user[password]=leak', 'a=1&user%5Bpassword%5D=leak', 'https://x.example/#token=leak',
            'X-Api-Key: leak', '<password>leak</password>',
        ) );
    """)
    app.drain()
    assert len(stored(app)) == 3
    assert "leak" not in str(stored(app))


def test_a_value_that_only_looks_like_a_secrets_name_hides_nothing(wordpress, connect):
    app = connect({"sold": "item,qty", "signup_done": "email", "bulk": "id,rows"}, events=[])
    wordpress.php("""
        $_COOKIE['comment_author_email_1'] = 'customer-17@example.org';
        do_action( 'sold', 'key-ring', 2 );
        do_action( 'signup_done', 'customer-17@example.org' );
        do_action( 'bulk', 7, array_fill( 0, 15000, str_repeat( 'x', 500 ) ) );
    """)
    app.drain()
    assert [event.args for event in stored(app)] == [
        {"item": "key-ring", "qty": 2},
        {"email": "customer-17@example.org"},
        {"id": 7, "rows": "[cut]"},
    ]
