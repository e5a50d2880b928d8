"""Making stored text safe for a terminal."""

import re

# Controls, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def line(value: object) -> str:
    """One line, with whatever a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def lines(value: object, indent: str = "") -> str:
    """Indenting the later lines keeps them from passing for entries of their own."""
    return f"\n{indent}".join(map(line, str(value).rstrip("\n").split("\n")))
