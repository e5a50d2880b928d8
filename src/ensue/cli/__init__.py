"""The `ensue` command. So that help is quick, its modules import the engine only when they run."""

import io
import sys
import traceback

from ensue.cli.startup import preload
from ensue.cli.text import line, lines
from ensue.errors import EnsueError


def main(arguments: list[str] | None = None) -> None:
    preload("ensue.cli.root")
    from ensue.cli.root import run  # worker processes import this package, and need no Typer
    from ensue.cli.target import BrokenApp

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal is UTF-8
    try:
        run(sys.argv[1:] if arguments is None else arguments)
    except BrokenApp as error:
        sys.exit(lines(str(error)))
    except EnsueError as error:
        sys.exit(f"Error: {line(error)}")
    except Exception as error:
        sys.exit(lines("".join(traceback.format_exception(error))))
