"""Limits and ordering that hold across all workers, and the keys that they go by."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import msgspec

from ensue.codec.text import ENCODER
from ensue.errors import ConfigurationError
from ensue.messages import check_name
from ensue.storage.schema import KEY_LENGTH
from ensue.times import Duration, seconds

By = str | Sequence[str] | Callable[..., Any]
"""A field's name, several, or a function of the handler's arguments."""

SEPARATOR = "\t"  # which no key contains
_TENANT_PART = KEY_LENGTH // 2 - 1


@dataclass(frozen=True)
class Limit:
    limit: int
    _: KW_ONLY
    by: By | None = None
    """Gives each value a budget of its own."""
    name: str | None = None
    """Handlers that give the same name share one budget."""

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if type(self.limit) is not int or not 1 <= self.limit < 2**31:
            raise ConfigurationError(f"{kind} takes a whole number from 1, not {self.limit!r}.")
        if self.name is not None:
            check_name(self.name, f"{kind}'s name")
        fields_in(self.by)


@dataclass(frozen=True)
class Concurrency(Limit):
    """At most `limit` jobs run at once."""


@dataclass(frozen=True)
class Rate(Limit):
    """At most `limit` jobs start in any stretch of time as long as `per`."""

    per: Duration = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        seconds(self.per, "Rate's per", positive=True)


class Controls:
    """One handler's. A job's tenant is its concurrency key and its rate key together, and then
    one more separator if `serial_by` has been applied to it.
    """

    def __init__(self, name: str, concurrency: object, rate: object, serial_by: By | None) -> None:
        if concurrency is not None and not isinstance(concurrency, Concurrency):
            concurrency = Concurrency(concurrency)  # type: ignore[arg-type]
        if rate is not None and not isinstance(rate, Rate):
            raise ConfigurationError(f"rate= takes a Rate(limit, per=seconds), not {rate!r}.")
        self._name, self.serial_by = name, serial_by
        self._mark = ""
        self.concurrency, self.rate = concurrency, rate
        self.limits: list[Limit] = [limit for limit in (concurrency, rate) if limit]
        bys = [serial_by, *(limit.by for limit in self.limits)]
        self.fields = {field.partition(".")[0] for by in bys for field in fields_in(by)}
        self.need_arguments = any(by is not None for by in bys)

    def share_line(self, mark: str, scope: str) -> None:
        """Puts its jobs in line, and under limits, with those of other handlers in this scope."""
        self._mark, self._name = mark, scope

    def __bool__(self) -> bool:
        return bool(self.limits) or self.serial_by is not None

    def keys(self, value_of: Callable[[By], object]) -> tuple[str, str | None]:
        """A job's tenant and serial key."""
        tenant = SEPARATOR.join(
            self._part(each, value_of) for each in (self.concurrency, self.rate)
        )
        if self.serial_by is None:
            return tenant, None
        return tenant + SEPARATOR, self._mark + key_text(value_of(self.serial_by), self._name)

    def _part(self, limit: Limit | None, value_of: Callable[[By], object]) -> str:
        if limit is None:
            return ""
        value = "" if limit.by is None else value_of(limit.by)
        return key_text(value, limit.name or self._name, _TENANT_PART)

    def covered_by(self, tenant: str) -> bool:
        """Whether a stored tenant has a key for each control, as it may predate some."""
        slot_key, rate_key, *lined_up = tenant.split(SEPARATOR)
        needs = (slot_key, self.concurrency), (rate_key, self.rate), (lined_up, self.serial_by)
        return all(key or control is None for key, control in needs)


def fields_in(by: By | None) -> Sequence[str]:
    if by is None or callable(by):
        return ()
    fields = [by] if isinstance(by, str) else by
    if isinstance(fields, list | tuple) and fields and all(isinstance(f, str) for f in fields):
        return fields
    raise ConfigurationError(f"A key goes by a field's name, several, or a function, not {by!r}.")


def pick(source: Any, by: By) -> object:
    """The named fields of an object or dict. A name may be a dotted path."""
    values = []
    for field in fields_in(by):
        value = source
        for step in field.split("."):
            value = value[step] if isinstance(value, dict) else getattr(value, step)
        values.append(value)
    return values[0] if len(values) == 1 else values


def key_text(value: object, scope: str = "", length: int = KEY_LENGTH - 1) -> str:
    """A key as stored: readable where it fits, and made distinct by a digest where it does not."""
    if not isinstance(value, str):
        plain = msgspec.to_builtins(value, order="sorted", enc_hook=ENCODER.enc_hook)
        value = plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    text = f"{scope}:{value}" if scope else value
    if len(text) <= length and text.isprintable():
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{ascii(text[:length])[1:-1][: length - 33]}#{digest}"
