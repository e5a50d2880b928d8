"""Secrets are hidden wherever they would be shown, and ordinary text is not."""

import socket

import pytest
from sqlalchemy import make_url

from ensue import App, Permanent
from ensue.web import dashboard
from ensue.web.masking import MASK, Mask
from support.browser import SECRET, Shop

on_sqlite = pytest.mark.only("sqlite")


@on_sqlite
def test_no_page_shows_a_secret(app, client):
    shop = Shop(app)
    pages = {path: client.get(path).text for path in shop.pages()}
    assert [path for path, page in pages.items() if SECRET in page] == []
    masked = {path.partition("?")[0] for path, page in pages.items() if MASK in page}
    assert masked >= {
        *("/jobs", f"/jobs/{shop.dead}", f"/jobs/{shop.succeeded}", "/dead", "/schedule"),
        *("/events", f"/events/{shop.event}", "/stream", "/sagas/1", "/projections"),
    }
    for text in ("Traceback", f"refused {MASK} for fragile", f"trying {MASK}", f"with {MASK}"):
        assert text in pages[f"/jobs/{shop.dead}"]


@on_sqlite
def test_grouping_errors_shows_no_part_of_a_secret(app, client):
    @app.task
    def sign_in(password: str) -> None:
        raise Permanent(f"Refused {password}")

    sign_in.enqueue_many([(f"{SECRET}!42",)] * 2)
    app.drain()
    page = client.get("/dead").text
    assert "Refused" in page and SECRET not in page


@on_sqlite
def test_a_search_cannot_find_a_masked_value(app, client):
    shop = Shop(app)

    def finds(path, link, **query):
        response = client.get(path, params=query)
        assert response.status_code == 200
        return f'href="{link}' in response.text

    assert finds("/jobs", f'/jobs/{shop.dead}"', search="fragile")
    assert finds("/jobs", f'/jobs/{shop.dead}"', argument="note=fragile")
    assert finds("/events", "/events/", search="fragile")
    for guess in (SECRET, SECRET[:5], f"refused {SECRET[:1]}", f'"password":"{SECRET[:1]}'):
        assert not finds("/events", "/events/", search=guess)
        for job in app.jobs.list():
            assert not finds("/jobs", f'/jobs/{job.id}"', search=guess), (guess, job.name)
    for argument in (SECRET, f"password={SECRET}", f"apiKey={SECRET}-nested"):
        assert not finds("/jobs", f'/jobs/{shop.dead}"', argument=argument)
        assert "No job matches" in client.get("/jobs/all/retry", params={"argument": argument}).text


@pytest.mark.parametrize(
    "name",
    [
        *("password", "db_passwd", "clientSecret", "ACCESS_TOKEN", "api-key", "apiKey", "pwd"),
        *("Authorization", "Set-Cookie", "credentials", "private_key", "card_number", "cvv"),
        *("userPin", "session_id"),
    ],
)
def test_a_field_named_like_a_secret_is_masked_at_any_depth(name):
    for secret in (SECRET, 1234, [SECRET], {"inner": SECRET}):
        given = {name: secret, "deep": [{"er": {name: secret}}], "headers": [[name, secret]]}
        wanted = {name: MASK, "deep": [{"er": {name: MASK}}], "headers": [[name, MASK]]}
        assert Mask().value(given) == wanted


def test_ordinary_fields_are_shown():
    names = ("author", "passenger", "secretary", "tokenizer", "shipping", "bypass", "key")
    given = dict.fromkeys(names, "Ann") | {"max_tokens": 100, "has_password": True, "token": None}
    assert Mask().value(given) == given


@pytest.mark.parametrize(
    "text",
    [
        *("password=%s", "?a=1&api_key=%s&b=2", "Login(user='a', password='x %s')"),
        *('{"token": "%s"}', r"{\"token\": \"%s\"}", "{'secret': b'%s'}", 'password = "%s"'),
        *("db_password: %s", "accessToken: %s", "psql --password %s", "--db-password %s -v"),
        *("Authorization: Bearer %s", "Authorization: Token %s", "authorization=Basic %s"),
        *("sent Bearer %s.1a", "Cookie: theme=dark; sid=%s", "password=['a', '%s']"),
        *("{'credentials': {'user': 'a', 'key': '%s'}}", "credentials=Pair('a', '%s')"),
        *("postgresql://ann:%s@db/shop", "redis://:p@%s@cache"),
    ],
)
def test_a_labelled_secret_is_masked_in_text(text):
    text %= SECRET
    mask = Mask()
    for shown in (mask.text(text), mask.json(mask.value({"note": text, text: None}))):
        assert SECRET not in shown and MASK in shown


@pytest.mark.parametrize(
    "text",
    [
        *("TokenError: expired", "fernet.InvalidToken: expired", "KeyError: 'password'"),
        *("max_tokens=100", '{"max_tokens": 100}', "author=Ann", "passenger: Bo", "secretary=Cy"),
        *("the password was wrong", "token = fetch_token(user)", "bearer instruments."),
        *("http://shop.example:8080/a@b", "login --password --verbose"),
    ],
)
def test_ordinary_text_is_shown(text):
    assert Mask().text(text) == text


def test_what_follows_a_secret_is_kept():
    shown = Mask().text(f"Login(password='{SECRET}', user='ann') ?token={SECRET}&page=2")
    assert shown == f"Login(password={MASK}, user='ann') ?token={MASK}&page=2"


def test_a_masked_value_is_also_hidden_where_it_has_no_label():
    mask, secret = Mask(), f'{SECRET}"\\\n'
    data = mask.value({"echo": f"was {secret}", "password": secret})
    assert SECRET not in mask.json(data) + mask.text(f"{secret} {secret!r}")


def test_a_payload_that_is_not_json_is_masked_as_text():
    assert Mask().stored(f'{{"password": "{SECRET}'.encode() + b"\xff") == f'{{"password": {MASK}'


@pytest.mark.only("postgresql")
def test_no_page_shows_the_password_of_its_database(url, connect):
    address = make_url(url)
    address = address.set(password=address.password or SECRET)  # a trusting server ignores it
    app = App(address.render_as_string(hide_password=False))
    try:
        paths = ["/", "/health", "/metrics", "/jobs", "/jobs/1", "/map"]
        client = connect(dashboard(app, authorize=lambda _: True))
        pages = [client.get(path).text for path in paths]
    finally:
        app.close()
    assert address.database in pages[0]
    assert not any(SECRET in page or f":{address.password}@" in page for page in pages)


@pytest.mark.parametrize(
    "address",
    ["postgresql://ann:{}@{}/shop", "postgresql://ann@{1}/shop?password={0}", "mysql://a:{}@{}/b"],
)
def test_no_page_shows_the_password_of_a_database_that_is_down(connect, address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        app = App(address.format(SECRET, f"127.0.0.1:{closed.getsockname()[1]}"))
        client = connect(dashboard(app, authorize=lambda _: True))
        for path in ("/", "/jobs", "/health", "/metrics"):
            response = client.get(path)
            assert response.status_code == 503 and SECRET not in response.text, path
