"""`manage.py ensue …` is the `ensue` command, for the project's app."""

import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser


class Command(BaseCommand):
    help = "Runs the ensue command, as in: manage.py ensue worker"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--using", help="the database's alias, if several have an app")
        parser.add_argument("arguments", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Ensue has its own options and --help. Django has already acted on these two."""
        parser = ArgumentParser("manage.py ensue", add_help=False, allow_abbrev=False)
        for option in ("--settings", "--pythonpath", "--using"):
            parser.add_argument(option)
        ours, arguments = parser.parse_known_args(argv[2:])
        _run(ours.using, arguments)

    def handle(self, *_: Any, **options: Any) -> None:
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                _run(options["using"], options["arguments"])
        except SystemExit as ending:
            if ending.code:
                raise CommandError(f"ensue ended with: {ending.code}") from None


def _run(alias: str | None, arguments: list[str]) -> None:
    from ensue.cli import main
    from ensue.integrations.django.project import using

    if alias and alias not in vars(using):
        raise SystemExit(f"No DjangoApp uses {alias!r}. --using takes: {', '.join(vars(using))}.")
    app = f"using.{alias}" if alias else "app"
    main([f"--app=ensue.integrations.django.project:{app}", *(arguments or ["--help"])])
