"""Hiding what is named like a secret, and its value wherever else that appears."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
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
_MESSAGE = re.compile(r": .*", re.DOTALL)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SHORTEST_SECRET, _MOST_SECRETS = 4, 5000
_MOST_VALUES, _LONGEST_TEXT = 2000, 100_000


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    return bool(_IN_NAME.search(_WORD_BREAK.sub("_", name)))


class Mask:
    """Remembers the values of secret fields, and hides them in text too. So give it a job's data
    (`value`, `stored` or `learn`) before that job's errors and log (`text`).
    """

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._room = 0.0
        """How many more values the copy under way may hold. Long text counts as several."""
        self.unsure = False
        """Whether there are secrets that it has not learnt, so that any message may quote one."""

    def value(self, plain: Any, *, whole: bool = False) -> Any:
        """A copy of JSON values, which is cut short unless it is wanted `whole`."""
        self._room = float("inf") if whole else _MOST_VALUES
        self._learn(plain)
        return self._copy(plain)

    def stored(self, payload: str | bytes | None, *, whole: bool = False) -> Any:
        """What cannot be read is shown as the text that it is."""
        with suppress(EnsueError):
            return self.value(decode_plain(payload or "{}"), whole=whole)
        text = payload.decode(errors="backslashreplace") if isinstance(payload, bytes) else payload
        return self.value(text, whole=whole)

    def learn(self, payload: str | bytes | None) -> None:
        with suppress(EnsueError):
            self._learn(decode_plain(payload or "{}"))

    def text(self, text: object) -> str:
        if self.unsure:
            return _MESSAGE.sub(": …", _scrubbed(str(text)))
        return self._without_secrets(_scrubbed(str(text)))

    def json(self, masked: Any, *, indent: int = -1) -> str:
        """Takes what `value` or `stored` gave."""
        if self.unsure and isinstance(masked, dict) and isinstance(masked.get("error"), str):
            masked = masked | {"error": self.text(masked["error"])}
        return self._without_secrets(msgspec.json.format(to_json(masked), indent=indent))

    def _without_secrets(self, text: str) -> str:
        for each in sorted(self._secrets, key=len, reverse=True):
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
            if _is_pair(value):
                return [value[0], self._field(*value)]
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
        return MASK if _holds_secret(name, value) else self._copy(value)

    def _learn(self, value: Any) -> None:
        """Reads all of it, though only a part may be shown."""
        if type(value) is dict or (type(value) is list and _is_pair(value)):
            for name, each in value.items() if type(value) is dict else [value]:
                if _holds_secret(name, each):
                    self._remember(each)
                elif type(each) in (dict, list):
                    self._learn(each)
        elif type(value) is list:
            for each in value:
                if type(each) in (dict, list):
                    self._learn(each)

    def _remember(self, secret: Any) -> None:
        if isinstance(secret, dict | list):
            for each in secret.values() if isinstance(secret, dict) else secret:
                self._remember(each)
        elif len(self._secrets) >= _MOST_SECRETS:
            self.unsure = True
        elif type(secret) in (str, int) and len(text := str(secret)) >= _SHORTEST_SECRET:
            self._secrets |= {text, repr(text)[1:-1], to_json(text)[1:-1]}


def _is_pair(items: list[Any]) -> bool:
    """Whether it may be a name and a value, such as a header."""
    return len(items) == 2 and isinstance(items[0], str) and bool(_LABEL.fullmatch(items[0]))


def _holds_secret(name: str, value: Any) -> bool:
    if not _is_secret(name[:200]) or value is None or isinstance(value, bool):
        return False
    return not (isinstance(value, int) and name.lower().endswith("tokens"))


def _scrubbed(text: str) -> str:
    # Every branch of the slow pattern needs one of these.
    if not (":" in text or "=" in text or "--" in text or "bearer" in text.lower()):
        return text
    return _IN_TEXT.sub(lambda found: (found["label"] or found["user"]) + MASK, text)
