"""How much memory this process has, and how much it may have."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ensue.errors import ConfigurationError

_SIZE = re.compile(r"(\d{1,20}(?:\.\d*)?|\.\d+)\s*(?:(%)|(?:([kmgt])i?)?b?)")


def bound(given: int | str) -> int:
    """Bytes, from a number of them, a size or a percentage."""
    if found := _SIZE.fullmatch(str(given).strip().lower()):
        number, percent, prefix = float(found[1]), found[2], found[3] or " "
        size = int(number * (capacity() / 100 if percent else 1024 ** " kmgt".index(prefix)))
        if size > 0 and not (percent and number > 100):
            return size
    raise ConfigurationError(
        "max_memory takes bytes, a size such as 512M or 1 GiB, or a percentage up to 100%, "
        f"not {given!r:.60}."
    )


def in_use() -> int:
    import psutil  # slow to load, and only max_memory needs it

    return int(psutil.Process().memory_info().rss)


def describe(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB" if size >= 2**20 else f"{size:,} bytes"


def capacity(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit of the control groups around this process."""
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # a group with no limit has no file, or says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    with suppress(OSError):  # only Linux has control groups
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / each / name
