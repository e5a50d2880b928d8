from datetime import date
from decimal import Decimal

import pydantic
import pytest

from ensue.codec import (
    NewerVersion,
    decode_message,
    decode_plain,
    decode_result,
    encode_message,
    encode_plain,
    encode_result,
)
from ensue.errors import InvalidPayload
from ensue.messages import Event


class Paid(Event, version=3):
    amount: Decimal
    currency: str

    @classmethod
    def upcast(cls, data, version):
        if version < 2:
            data["amount"] = Decimal(data.pop("cents")) / 100
        return data | {"currency": "EUR"}


class Receipt(pydantic.BaseModel):
    day: date


@pytest.mark.parametrize(
    ("payload", "version"),
    [
        ('{"cents":990}', 1),
        (b'{"amount":"9.9"}', 2),
        ('{"amount":"9.9","currency":"EUR","unknown":1}', 3),
    ],
)
def test_every_older_version_is_upcast(payload, version):
    assert decode_message(Paid, payload, version) == Paid(amount=Decimal("9.9"), currency="EUR")


def test_without_upcast_an_older_version_is_just_decoded():
    class Noted(Event, version=2):
        note: str = ""

    assert decode_message(Noted, "{}", 1) == Noted()


def test_a_newer_version_is_told_apart():
    with pytest.raises(NewerVersion, match=r"version 4.*version 3"):
        decode_message(Paid, "{}", 4)


def test_a_failing_upcast_is_an_invalid_payload():
    class Forgetful(Event, version=2):
        @classmethod
        def upcast(cls, data, version): ...

    with pytest.raises(InvalidPayload, match=r"version 1 of Paid.*KeyError"):
        decode_message(Paid, "{}", 1)
    with pytest.raises(InvalidPayload, match="not a JSON object"):
        decode_message(Paid, "[]", 1)
    with pytest.raises(InvalidPayload, match="must return a dict"):
        decode_message(Forgetful, "{}", 1)


@pytest.mark.parametrize("message", [Paid, {"amount": 1}])
def test_only_message_instances_are_encoded(message):
    with pytest.raises(InvalidPayload, match="Expected an instance"):
        encode_message(message)


def test_a_result_is_decoded_by_its_annotation_where_that_fits():
    def typed() -> Receipt: ...
    def mistaken() -> int: ...
    def unresolved() -> "Missing": ...  # noqa: F821

    receipt = Receipt(day=date(2030, 1, 1))
    payload = encode_result(receipt)
    assert decode_result(typed, payload) == receipt
    for fn in (mistaken, unresolved, lambda: None):
        assert decode_result(fn, payload) == {"day": "2030-01-01"}
    assert decode_result(typed, encode_result(None)) is None


@pytest.mark.parametrize("value", [object(), "\ud800", "x" * 100])
def test_a_result_that_cannot_be_stored(value):
    with pytest.raises(InvalidPayload, match="the result"):
        encode_result(value, 100)


def test_plain_values_have_no_annotation_to_lean_on():
    with pytest.raises(InvalidPayload, match=r"meta=: `day`.*Use only str"):
        encode_plain({"day": date(2030, 1, 1)}, 100, "meta=")
    with pytest.raises(InvalidPayload, match="malformed"):
        decode_plain(b"nope")
