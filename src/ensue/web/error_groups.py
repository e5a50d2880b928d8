"""Telling which errors are the same but for their particulars."""

import hashlib
import re

_PARTICULARS = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|(?<![\w@.+-])[\w@.+-]*[\d@][\w@.+-]*""")


def gist(error: str) -> str:
    """An error without the ids, numbers and quoted values that differ from job to job."""
    kind, colon, message = error.partition("\n")[0][:300].partition(": ")
    return kind + colon + _PARTICULARS.sub("…", message) if colon else _PARTICULARS.sub("…", kind)


def error_group(pattern: str) -> str:
    """A gist's name in URLs: the error's type, to search by, and a hash, which shows no secret."""
    kind = re.match(r"[A-Za-z]*(?=:|$)|", pattern)
    return f"{kind and kind[0]}.{hashlib.sha256(pattern.encode()).hexdigest()[:8]}"
