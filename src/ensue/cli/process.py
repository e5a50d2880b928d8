"""Setting up a process of `ensue worker`, and starting it again when the code changes."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ensue.cli import logs
from ensue.cli.target import Target
from ensue.cli.text import line
from ensue.extras import extra

if TYPE_CHECKING:
    from ensue.jobs.core import Core


def load(target: Target, log_level: int | None, as_json: bool) -> "Core":
    try:
        return target.app()._core
    finally:
        logs.configure(log_level, as_json=as_json)


def reload_on_change(directory: Path, grace: float) -> None:
    """Runs this same command without --reload. If that fails, it waits for the next change."""
    with extra("reload"):
        from watchfiles import PythonFilter, run_process

    def announce(changes: set[tuple[Any, str]]) -> None:
        print(line(f"{min(path for _, path in changes)} has changed."), file=sys.stderr)

    command = [sys.executable, *(each for each in sys.orig_argv[1:] if each != "--reload")]
    run_process(
        directory,
        target=shlex.join(command),
        target_type="command",
        watch_filter=PythonFilter(),
        callback=announce,
        sigint_timeout=int(grace) + 15,
    )
