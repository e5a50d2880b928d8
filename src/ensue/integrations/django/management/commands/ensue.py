"""`manage.py ensue …` is the `ensue` command, for the project's app."""

from argparse import REMAINDER
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

_APP = "--app=ensue.integrations.django.project:app"


class Command(BaseCommand):
    help = "Runs the ensue command, as in: manage.py ensue worker"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Ensue has its own options and --help. Django has already acted on these two."""
        parser = CommandParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        _run(parser.parse_known_args(argv[2:])[1])

    def handle(self, *_: Any, **options: Any) -> None:
        try:
            with redirect_stdout(self.stdout._out):
                _run(options["arguments"])
        except SystemExit as ending:
            if ending.code:
                raise CommandError(f"ensue ended with: {ending.code}") from None


def _run(arguments: list[str]) -> None:
    from ensue.cli import main

    main([_APP, *(arguments or ["--help"])])
