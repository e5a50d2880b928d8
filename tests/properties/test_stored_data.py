"""What other programs wrote gives a value or an error of ours, and never another exception."""

import base64
import hmac
import json
import time
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue import EnsueError, Event, InvalidPayload
from ensue.codec import decode_message, decode_plain, encode_message, encode_plain
from ensue.codec.arguments import Arguments
from ensue.integrations.brokers import cloudevents
from ensue.wordpress import Site, php
from ensue.wordpress.stored_actions import StoredAction, translate
from support.inputs import altered, as_bytes, bodies_like, damaged, effort, json_values, like

SECRET = "sixteen characters or more"


class Billed(Event):
    id: UUID
    total: Decimal
    due: date | None
    lines: list[tuple[str, int]]
    scan: bytes


class Stepped(Event):
    number: int
    tags: list[str]
    price: Decimal | None = None


def bill(id: UUID, total: Decimal, due: date | None, *lines: tuple[str, int], scan: bytes): ...


BILLED = {"id": str(UUID(int=1)), "total": "9.50", "due": "2030-01-31", "lines": [["tea", 2]]}
BILLED["scan"] = "AAEC"
ARGUMENTS = Arguments(bill, "bill")


@effort(1)
@given(bodies_like(BILLED))
def test_any_payload(body):
    for read in (decode_plain, ARGUMENTS.decode, lambda body: decode_message(Billed, body, 1)):
        try:
            read(body)
        except InvalidPayload as error:
            assert str(error).isprintable() and len(str(error)) < 500


@given(json_values)
def test_plain_json_is_read_back_with_its_types(value):
    assert repr(decode_plain(encode_plain(value, 2**20, "it"))) == repr(value)


@given(st.builds(Billed, total=st.decimals(allow_nan=False)))
def test_an_event_is_read_back(event):
    assert decode_message(Billed, encode_message(event), 1) == event


php_values = st.recursive(
    st.integers() | st.text(max_size=8), lambda inner: st.lists(inner, max_size=3), max_leaves=8
)
SCHEDULES = (
    'O:32:"ActionScheduler_IntervalSchedule":2:{s:13:"\0*\0recurrence";i:60;'
    's:18:"\0*\0first_timestamp";d:1.5;}',
    'O:28:"ActionScheduler_CronSchedule":1:{s:4:"cron";O:14:"CronExpression":1:{s:9:"cronParts";'
    'a:5:{i:0;s:1:"0";i:1;s:3:"*/2";i:2;s:1:"L";i:3;s:1:"*";i:4;r:7;}}}',
    'a:3:{s:9:"__class__";a:0:{}i:1;b:1;N;R:1;}',
)


@given(php_values)
def test_serialized_php_is_read_back(value):
    def as_read(each):
        return dict(enumerate(map(as_read, each))) if isinstance(each, list) else each

    assert php.unserialize(php.serialize(value).encode()) == as_read(value)


@effort(1)
@given(damaged(php_values.map(php.serialize) | st.sampled_from(SCHEDULES)))
def test_any_serialized_php(text):
    try:
        php.unserialize(as_bytes(text))
    except InvalidPayload as error:
        assert str(error).startswith("it is ")


@effort(1)
@given(like(*SCHEDULES), st.just("[]") | altered([1, {"a": "b"}]).map(json.dumps))
def test_any_stored_action(schedule, args):
    due = datetime(2030, 1, 1, tzinfo=UTC)
    row = StoredAction(1, "hook", "pending", due, None, 10, args, as_bytes(schedule), None, 0, 0)
    with suppress(EnsueError):
        assert translate(row, "site", 2**20).due == due


@given(json_values)
def test_json_for_php_is_the_same_json(value):
    def for_php(each):
        """It has one kind of array, and writes a whole float as an integer."""
        if isinstance(each, list):
            each = {str(index): item for index, item in enumerate(each)}
        if isinstance(each, dict):
            return {key: for_php(item) for key, item in each.items()}
        return float(each) if type(each) is int else each

    assert for_php(json.loads(php.json_encode(value))) == for_php(value)


CLOUD_EVENT = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "Billed"}
CLOUD_EVENT |= {"time": "2030-01-31T00:00:00Z", "dataversion": "2", "traceparent": "00-a-b-01"}


@effort(1)
@given(
    bodies_like(CLOUD_EVENT | {"data": [1]}) | bodies_like(CLOUD_EVENT | {"data_base64": "e30="})
)
def test_any_cloud_event_that_is_accepted_can_be_written_again(body):
    try:
        message = cloudevents.read(body)
    except InvalidPayload:
        return
    again = cloudevents.read(msgspec.json.encode(message))
    assert (again, again.payload, again.trace) == (message, message.payload, message.trace)


@pytest.fixture
def site(app):
    site = Site()
    site.forward("step", Stepped)
    app.include(site)
    return site


def newest(app):
    """Reading an event decodes it."""
    return [record.id for record in app.events.list(limit=1)]


RECORD = {"args": {"number": "1", "tags": {"3": "a"}, "price": 1.5}, "blog_id": 1, "time": 1.5e9}
records = altered(RECORD | {"event": None}).map(json.dumps) | like(json.dumps(RECORD))


@effort(0.5)
@given(data=st.data(), uid=st.uuids(), record=records)
def test_any_signed_batch_is_stored_or_refused(app, site, data, uid, record):
    batch = [{"uid": uid.hex, "hook": "step", "payload": record}]
    body = data.draw(st.just(json.dumps(batch).encode()) | bodies_like(batch))
    sent_at = str(int(time.time()))
    signature = hmac.digest(SECRET.encode(), f"{sent_at}.".encode() + body, "sha256").hex()
    headers, before = {"Ensue-Timestamp": sent_at, "Ensue-Signature": signature}, newest(app)
    status, reply = site.endpoint(SECRET).receive(headers, body)
    assert status == 200 or (status, newest(app)) == (400, before), reply
    assert status == 400 or reply == "Received 0" or newest(app)


@effort(0.5)
@given(
    body=bodies_like({"id": 7, "total": "9.50", "lines": [{"price": 1.5}]}),
    topic=st.just("order.created") | like("order.created"),
    source=like("https://example.org/"),
)
def test_any_signed_webhook_is_stored_or_refused(app, site, body, topic, source):
    signature = base64.b64encode(hmac.digest(SECRET.encode(), body, "sha256")).decode()
    fields = {"Signature": signature, "Topic": topic, "Source": source}
    fields["Delivery-ID"] = str(before := newest(app))
    headers = {f"X-WC-Webhook-{name}": value for name, value in fields.items()}
    status, reply = site.woocommerce(SECRET).receive(headers, body)
    if status == 200:
        assert app.events.list(limit=1)[0].event.data == json.loads(body)
    else:
        assert (status, newest(app)) == (400, before), reply
