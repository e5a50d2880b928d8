"""Which values can be stored, as an argument and as a field alike."""

import enum
import json
import traceback
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensue.codec import (
    MAX_DEPTH,
    Arguments,
    decode_message,
    decode_plain,
    encode_message,
    encode_plain,
)
from ensue.errors import InvalidPayload
from ensue.messages import Change, Event


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Line:
    sku: str
    extra: Any = None


@dataclass
class GiftLine(Line):
    message: str = ""


@attrs.define
class Basket:
    lines: list[Line]


class Customer(pydantic.BaseModel, strict=True):
    born: date = pydantic.Field(alias="bornOn")
    extra: Any = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Point(NamedTuple):
    x: int


class Options(TypedDict):
    fast: bool


class Markup(str): ...


def as_argument(annotation, value):
    def task(item: annotation): ...

    arguments = Arguments(task, "Holder")
    return arguments.decode(arguments.encode((value,), {}))[0]


def as_field(annotation, value):
    class Holder(Event):
        item: annotation

    return decode_message(Holder, encode_message(Holder(item=value)), 1).item


@pytest.fixture(params=[as_argument, as_field])
def round_trip(request):
    return request.param


def nest(levels):
    return json.loads("[" * levels + "]" * levels)


CUSTOMER = Customer(bornOn=date(2000, 1, 2))
CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, {"a": [1, 2.0, True, None, "é"]}),
        (object, [1]),
        (str, "nul\0here"),
        (str, '\\"[{' * 500),
        (int, 2**80),
        (bytes, b"\xff\0"),
        (Decimal, Decimal("9.90")),
        (UUID, UUID(int=1)),
        (datetime, datetime(2030, 1, 1, tzinfo=UTC)),
        (timedelta, timedelta(days=1, microseconds=1)),
        (Colour, Colour.RED),
        (tuple[int, str], (1, "a")),
        (set[date], {date(2030, 1, 1)}),
        (dict[int, str], {1: "a"}),
        (Point, Point(1)),
        (Basket, Basket([Line("a")])),
        (list[Customer | None], [CUSTOMER, None]),
        (Change[Customer | None], Change(old=None, new=CUSTOMER)),
        (Any, nest(MAX_DEPTH - 1)),
    ],
)
def test_values_come_back_as_they_went(round_trip, annotation, value):
    received = round_trip(annotation, value)
    assert received == value
    assert type(received) is type(value)


def test_an_int_is_fine_for_a_float(round_trip):
    assert round_trip(float, 3) == 3.0


def test_a_zoned_datetime_keeps_its_instant_even_in_a_repeated_hour(round_trip):
    moment = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    assert round_trip(datetime, moment).timestamp() == moment.timestamp()


NAIVE = datetime(2030, 1, 1)  # noqa: DTZ001


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (Any, (1,), "tuple but would come back as list"),
        (Any, {"a": [{1}]}, r"item\.a\[0\]` is of type set"),
        (Any, datetime(2030, 1, 1, tzinfo=UTC), "datetime"),
        (Any, Decimal(1), "Decimal"),
        (Any, Colour.RED, "Colour"),
        (Any, {Colour.RED: 1}, "Colour"),
        (Any, {1: "a"}, "key or member of type int"),
        (Any, Line("a"), "Line"),
        (Any, float("nan"), "NaN"),
        (float, float("inf"), "infinite"),
        (float | None, float("nan"), "NaN"),
        (float, 2**53 + 1, "another value"),
        (int, True, "Expected `int`"),
        (int, "1", "Expected `int`"),
        (Decimal, 1.5, "float but would come back as Decimal"),
        (date, "2030-01-01", "str but would come back as date"),
        (str, UUID(int=1), "UUID"),
        (str, Markup("a"), "Markup"),
        (set[date], {"2030-01-01"}, "member of type str"),
        (Line, GiftLine("a"), "GiftLine"),
        (Line, {"sku": "a"}, "dict"),
        (Options, {"fast": True, "other": 1}, "would not come back"),
        (Basket, Basket([Line("a", (1,))]), r"item\.lines\[0\]\.extra"),
        (Customer, CUSTOMER.model_copy(update={"extra": (1,)}), r"item\.extra"),
        (Login, Login(password="a"), "another value"),
        (datetime, NAIVE, "naive"),
        (list[datetime], [NAIVE], "naive"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, ">= 1"),
        (list[str], ["a", "\ud800"], r"item\[1\]`.*surrogate"),
        (Any, {"file": Path()}, r"item\.file`.*Path"),
        (Path, "a", "not a type that JSON can hold"),
        (Any, nest(MAX_DEPTH), "100 levels"),
        (Any, CYCLE, "contains itself"),
    ],
)
def test_what_would_not_is_refused_by_name(round_trip, annotation, value, cause):
    with pytest.raises(InvalidPayload, match=cause) as caught:
        round_trip(annotation, value)
    assert "Holder" in str(caught.value)
    assert "`item" in str(caught.value)


def test_an_ambiguous_union_is_refused(round_trip):
    with pytest.raises(InvalidPayload, match=r"Holder.*union"):
        round_trip(Line | Basket, Line("a"))


@pytest.mark.parametrize("annotation", [int, Colour, Literal["a"], Customer, date])
def test_errors_do_not_show_values(round_trip, annotation):
    value = "hunter" + "2"
    with pytest.raises(InvalidPayload) as caught:
        round_trip(annotation, value)
    assert value not in "".join(traceback.format_exception(caught.value))


TRICKY_TEXT = st.text('[]{}"\\\0é', max_size=8)
PLAIN_VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TRICKY_TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TRICKY_TEXT, inner),
    max_leaves=10,
)


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(PLAIN_VALUES)
def test_the_depth_limit_is_exact_whatever_the_strings_hold(value):
    for _ in range(MAX_DEPTH - depth_of(value)):
        value = [value]
    assert decode_plain(encode_plain(value, 10**6, "meta")) == value
    with pytest.raises(InvalidPayload, match="levels deep"):
        encode_plain([value], 10**6, "meta")
    with pytest.raises(InvalidPayload, match="levels deep"):
        decode_plain(json.dumps([value]))


@pytest.mark.parametrize("levels", [7, 8, 9, MAX_DEPTH - 1])
@pytest.mark.parametrize("text", ["", "]", "[" * 200, '"]', "\\"])
def test_a_wide_value_is_as_deep_as_its_deepest_part(levels, text):
    wide = [{text: [text]}] * MAX_DEPTH
    value = [*wide, nest(levels), *wide]
    assert decode_plain(encode_plain(value, 10**6, "meta")) == value
    with pytest.raises(InvalidPayload, match="levels deep"):
        decode_plain(json.dumps([*wide, nest(MAX_DEPTH), *wide]))


def test_brackets_that_never_close_count_as_depth():
    with pytest.raises(InvalidPayload, match="levels deep"):
        decode_plain("[[]," * 200)


@pytest.mark.parametrize(
    ("annotation", "last", "cause"),
    [
        (Any, (1,), "tuple but would come back as list"),
        (Any, {1: "a"}, "key or member of type int"),
        (Any, Colour.RED, "Colour"),
        (Any, float("nan"), "NaN"),
        (float, float("nan"), "NaN"),
        (float, float("-inf"), "infinite"),
        (float, 2**53 + 1, "another value"),
        (bytes, bytearray(b"a"), "bytearray"),
        (datetime, NAIVE, "naive"),
    ],
)
def test_a_long_list_is_checked_to_its_end(round_trip, annotation, last, cause):
    with pytest.raises(InvalidPayload, match=rf"item\[50\]` .*{cause}"):
        round_trip(list[annotation | None], [None] * 50 + [last])


@pytest.mark.parametrize(
    ("annotation", "part"), [(Any, {"a": [1.5, True]}), (float, 3), (Line, Line("a"))]
)
def test_a_long_list_comes_back(round_trip, annotation, part):
    assert round_trip(list[annotation], [part] * 50) == [part] * 50
