"""`ensue clean` and `ensue doctor`."""

from typing import Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Json, Several, duration_option, open_app, own_app, split
from ensue.wording import counted

_EXIT_CODES = {"note": 0, "warning": 3, "error": 4}


def clean(context: typer.Context, json: Json = False) -> None:
    """Delete now what has outlived the app's retention."""
    cleaned = own_app(context).clean()
    said = (
        f"Deleted {cleaned.succeeded:,} succeeded, {cleaned.cancelled:,} cancelled and "
        f"{cleaned.dead:,} dead jobs, and {counted(cleaned.events, 'event')}."
    )
    output.result(cleaned, said, json=json)


def doctor(
    context: typer.Context,
    patience: Annotated[float, duration_option("How late counts as overdue.")] = 300,
    skip: Annotated[Several, typer.Option(metavar="CHECK", help="Leave out this check.")] = None,
    json: Json = False,
) -> None:
    """Look for trouble. The exit code is 3 for warnings, and 4 for errors."""
    from ensue.doctor import diagnose

    findings = diagnose(open_app(context), patience=patience, skip=split(skip) or ())
    code = max((_EXIT_CODES[each.level] for each in findings), default=0)
    if json:
        output.as_json(findings)
    else:
        for each in findings:
            output.say(f"{each.level:<8} {each.check:<14} {each.message}")
            output.say(f"{'':<23} {each.cure}")
        if not code:
            output.say("No problems found.")
    raise typer.Exit(code)
