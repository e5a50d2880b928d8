"""Hiding what is named like a secret, and its value wherever else that appears."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import msgspec

from ensue.codec import decode_plain
from ensue.errors import EnsueError
from ensue.storage.statements import to_json

T = TypeVar("T")

MASK = "••••••"

_NAME = r"""(?: passw(?:or)?d | passphrase | passcode | secret(?!ar) | credential
    | token(?! iz | s\\?["']?[:=]\ ?\d+\b ) | authorization | cookie | card[-_ ]?number
    | (?:api|access|private|signing|encryption|license|activation|ssh)[-_ ]?key
    | (?<![a-z]) (?:pass|pwd|auth|pin|otp|cvv|cvc|ssn|jwt|dsn|session[-_]?(?:id|key)) (?![a-z]) )"""
_QUOTED = r"""b?\\?(?P<quote>["'])(?:(?!\\?(?P=quote)(?![^\s,;)\]}])).)*+(?:\\?(?P=quote))?"""
_IN_TEXT = re.compile(
    rf"""(?P<label>
        {_NAME} [\w-]{{0,30}} (?: \\?["']? \ ?[:=]\ ? (?=b?\\?["']) | = | \\?["']:\ ? )
        | (?<![a-z]) (?-i:[a-z]{{1,30}}+(?=[A-Z]))? {_NAME} :\x20  # not the name of an exception
        | (?<![\w-]) --[\w-]{{0,30}}? {_NAME} \ (?!-)
        | \bbearer\ (?=[\w.~+/-]{{8}}) (?![a-z]{{1,19}}(?:[\s,.]\B|\s|$))  # not a word
    ) (?:(?:basic|bearer|token)\ )? (?:
        {_QUOTED}
        | \w{{0,60}}+[(\[{{].*  # it may nest, so the rest of the line goes too
        | [^\s,;&)\]}}"']+ (?:;\ [\w.-]{{1,60}}=[^\s;"']*)*+  # and the cookies that follow
    )
    | (?P<user> ://[^\s:/@]{{0,100}}: ) [^\s/]{{1,200}} (?=@)""",
    re.IGNORECASE | re.VERBOSE,
)
_IN_NAME = re.compile(_NAME, re.IGNORECASE | re.VERBOSE)
_LABEL = re.compile(r"[\w-]{1,40}")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SHORTEST_TELLTALE, _MOST_TELLTALES = 4, 200
_MOST_VALUES, _LONGEST_TEXT = 2000, 100_000


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    return bool(_IN_NAME.search(_WORD_BREAK.sub("_", name)))


class Mask:
    """It remembers the values that it has hidden, so show it the data before any text."""

    def __init__(self) -> None:
        self._telltales: set[str] = set()
        self._room = 0.0

    def value(self, plain: Any, *, whole: bool = False) -> Any:
        """A copy of JSON values, which is cut short unless it is wanted `whole`."""
        self._room = float("inf") if whole else _MOST_VALUES
        return self._copy(plain)

    def stored(self, payload: str | bytes | None, *, whole: bool = False) -> Any:
        """What cannot be read is shown as the text that it is."""
        with suppress(EnsueError):
            return self.value(decode_plain(payload or "{}"), whole=whole)
        text = payload.decode(errors="backslashreplace") if isinstance(payload, bytes) else payload
        return self.value(text, whole=whole)

    def text(self, text: object) -> str:
        return self._without_telltales(_scrubbed(str(text)))

    def json(self, masked: Any, *, indent: int = -1) -> str:
        """Takes what `value` or `stored` gave."""
        return self._without_telltales(msgspec.json.format(to_json(masked), indent=indent))

    def _without_telltales(self, text: str) -> str:
        for each in sorted(self._telltales, key=len, reverse=True):
            text = text.replace(each, MASK)
        return text

    def _copy(self, value: Any) -> Any:
        self._room -= 1
        if isinstance(value, str):
            most = int(min(max(self._room, 4) * _LONGEST_TEXT / _MOST_VALUES, len(value)))
            self._room -= most * _MOST_VALUES // _LONGEST_TEXT
            left = len(value) - most
            return _scrubbed(value[:most]) + f"… {left:,} more characters" * bool(left)
        if isinstance(value, dict):
            shown = [(_scrubbed(k), self._field(k, v)) for k, v in self._affordable(value.items())]
            fields, left = dict(shown), len(value) - len(shown)
            return fields | ({"…": f"{left:,} more"} if left else {})
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and _LABEL.fullmatch(value[0]):
                return [value[0], self._field(*value)]  # it may be a pair, such as a header
            items = list(map(self._copy, self._affordable(value)))
            left = len(value) - len(items)
            return items + [f"… {left:,} more"] * bool(left)
        return value

    def _affordable(self, items: Iterable[T]) -> Iterator[T]:
        """The first few are always shown, so that one large field does not hide its neighbours."""
        for index, item in enumerate(items):
            if self._room <= 0 and (index >= 20 or self._room < -_MOST_VALUES):
                return
            yield item

    def _field(self, name: str, value: Any) -> Any:
        is_count = isinstance(value, int) and name.lower().endswith("tokens")
        if not _is_secret(name[:200]) or value is None or isinstance(value, bool) or is_count:
            return self._copy(value)
        self._remember(value)
        return MASK

    def _remember(self, secret: Any) -> None:
        if isinstance(secret, dict | list):
            for each in islice(secret.values() if isinstance(secret, dict) else secret, 50):
                self._remember(each)
        elif isinstance(secret, str | int) and not isinstance(secret, bool):
            text = str(secret)
            if len(text) >= _SHORTEST_TELLTALE and len(self._telltales) < _MOST_TELLTALES:
                self._telltales |= {text, repr(text)[1:-1], to_json(text)[1:-1]}


def _scrubbed(text: str) -> str:
    return _IN_TEXT.sub(lambda found: (found["label"] or found["user"]) + MASK, text)
