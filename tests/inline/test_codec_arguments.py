import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest

from ensue.codec import Arguments
from ensue.errors import ConfigurationError, InvalidPayload


def invoice(order: str, due: date | None = None, copies: int = 1):
    return order, due, copies


@pytest.fixture
def arguments():
    return Arguments(invoice, "billing.invoice")


def test_only_what_was_passed_is_stored(arguments):
    for _ in range(2):  # The second call of a shape takes the fast path.
        assert arguments.encode(("A",), {"copies": 2}) == '{"order":"A","copies":2}'
        assert arguments.encode((), {"copies": 2, "order": "A"}) == '{"order":"A","copies":2}'
    assert arguments.call is invoice
    assert arguments.decode(b'{"order":"A"}') == ("A", None, 1)
    assert arguments.named('{"order":"A"}') == {"order": "A", "due": None, "copies": 1}


def test_the_fast_path_keeps_keywords_apart():
    arguments = Arguments(lambda a=0, b=0, c=0: None, "task")
    calls = [{"a": 1, "b": 2}, {"b": 1, "a": 2}, {"c": 1, "a": 2}, {}] * 2
    assert list(map(json.loads, arguments.encode_many(calls))) == calls


def test_a_default_is_the_functions_own_object():
    marker = [object()]
    arguments = Arguments(lambda value=marker: value, "task")
    assert arguments.call(*arguments.decode(arguments.encode((), {}))) is marker


def test_every_kind_of_parameter():
    def task(a: int, /, b=2, *days: date, flag: bool, size=3, **prices: Decimal):
        return a, b, days, flag, size, prices

    arguments = Arguments(task, "task")
    calls = [
        ((1,), {"flag": True}),
        ((1, 5, date(2030, 1, 1)), {"flag": False, "a": Decimal(1), "prices": Decimal(2)}),
    ]
    for args, kwargs in calls * 2:
        payload = arguments.encode(args, kwargs)
        assert arguments.call(*arguments.decode(payload)) == task(*args, **kwargs)


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "missing.*order"),
        (("A", None, 1, 2), {}, "too many"),
        (("A",), {"order": "B"}, "multiple values"),
        (("A",), {"copys": 1}, "copys.*It takes order, due, copies"),
    ],
)
def test_a_wrong_call_is_refused(arguments, args, kwargs, cause):
    with pytest.raises(InvalidPayload, match=f"billing.invoice.*{cause}"):
        arguments.encode(args, kwargs)


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (str, "a", "\ud800"),
        (str, "a", "é" * 50),
        (float | None, 1.0, float("nan")),
        (float, 1, 2**53 + 1),
        (Literal["a"], "a", "b"),
        (int, 1, True),
        pytest.param(int, 1, 10**5000, id="huge"),
    ],
)
def test_the_fast_path_refuses_as_much_as_the_first_call(annotation, good, bad):
    def task(value: annotation): ...

    arguments = Arguments(task, "task")
    for _ in ("its first list", "one whose shape it knows"):
        with pytest.raises(InvalidPayload, match="Item 2: "):
            arguments.encode_many([(good,), (good,), (bad,)], 100)


def test_the_size_limit_is_exact_and_names_its_option(arguments):
    assert len(arguments.encode(("A",), {}, 13)) == 13
    with pytest.raises(InvalidPayload, match=r"13 bytes.*App\(max_payload="):
        arguments.encode(("A",), {}, 12)


@pytest.mark.parametrize("item", ["A", ["A"], None])
def test_an_item_is_a_tuple_or_a_dict(arguments, item):
    with pytest.raises(InvalidPayload, match=r"Item 2: .*\(value,\)"):
        arguments.encode_many(iter([("A",), {"order": "B"}, item]))


@dataclass
class Checked:
    def __post_init__(self):
        raise LookupError("gone")


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ("", "truncated"),
        ("{nope", "malformed"),
        ("[]", "Expected `object`"),
        (b'{"value":"\xff"}', "UTF-8"),
        ('{"value":"\ud800"}', "UTF-8"),
        ("{}", "missing required field `value`"),
        ('{"value":1,"old":1}', "unknown field `old`"),
        ('{"value":1,"checked":{}}', "LookupError: gone"),
        pytest.param('{"value":' + "[" * 100 + "]" * 100 + "}", "levels deep", id="deep"),
        pytest.param('{"value":' + "[" * 100_000, "levels deep", id="bottomless"),
    ],
)
def test_a_payload_that_no_longer_fits(payload, cause):
    def task(value, checked: Checked | None = None): ...

    arguments = Arguments(task, "task")
    for decode in (arguments.decode, arguments.named):
        with pytest.raises(InvalidPayload, match=f"task.*{cause}"):
            decode(payload)


def test_annotations_are_left_alone_until_first_use():
    def task(value: "Missing"): ...  # noqa: F821

    arguments = Arguments(task, "task")
    assert arguments.call is task
    with pytest.raises(ConfigurationError, match="Missing"):
        arguments.encode((1,), {})


@pytest.mark.parametrize(
    "odd", [(1, "line\nbreak\u2028"), (2**70, ""), {"number": 1, "note": ""}, (1,), (True, "")]
)
def test_a_list_of_calls_is_encoded_as_each_would_be_alone(odd):
    def task(number: int, note: str = "") -> None: ...

    def outcome(calls):
        try:
            return arguments.encode_many(calls)
        except InvalidPayload as error:
            return str(error)

    arguments = Arguments(task, "task")
    calls = [(n, "é") for n in range(450)]
    calls.insert(300, odd)
    assert outcome(iter(calls)) == outcome(calls)


def test_a_generator_may_change_one_item_to_make_the_next():
    def calls():
        for item["number"] in range(3):
            yield item

    item = {}
    payloads = Arguments(lambda number: None, "task").encode_many(calls())
    assert [json.loads(each)["number"] for each in payloads] == [0, 1, 2]
