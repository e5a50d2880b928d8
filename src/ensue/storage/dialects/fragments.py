"""Pieces of SQL text that more than one dialect builds."""

import re
from functools import lru_cache

from ensue.storage.statements import Insert, Move

PARAMETER = re.compile(r"(?<![:\w]):(\w+)")


def insert_parts(shape: Insert, varying_format: str) -> tuple[str, str]:
    """`INSERT INTO table (columns)`, and the expressions for one row."""
    columns = [column for column, _ in shape.expressions] + list(shape.varying)
    values = [sql for _, sql in shape.expressions] + list(map(varying_format.format, shape.varying))
    return f"INSERT INTO {shape.table} ({', '.join(columns)})", ", ".join(values)


def copy_sql(shape: Move, source: str) -> str:
    columns, values = (", ".join(part) for part in zip(*shape.expressions, strict=True))
    return f"INSERT INTO {shape.target} ({columns}) SELECT {values} FROM {source}"


@lru_cache(maxsize=4096)
def rename_parameters(sql: str, names: tuple[str, ...], replacement: str) -> str:
    """Replaces each parameter in `names` by `replacement`, formatted with its name."""
    return PARAMETER.sub(lambda m: replacement.format(m[1]) if m[1] in names else m[0], sql)


def spellings(text: str) -> list[str]:
    """For each character, itself in both letter cases."""
    return ["".join(sorted({e for e in (c, c.lower(), c.upper()) if len(e) == 1})) for c in text]


def paths(count: int) -> list[str]:
    """Where each column of a bound batch lies in one of its JSON rows."""
    return ["$"] if count == 1 else [f"$[{index}]" for index in range(count)]
