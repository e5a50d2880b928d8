"""`ensue migrate`."""

import typer

from ensue.cli import output
from ensue.cli.options import open_app


def migrate(context: typer.Context) -> None:
    """Create or upgrade Ensue's tables."""
    app = open_app(context, create=True)
    outcome = "are now" if app.migrate() else "were already"
    output.say(f"The tables in {app._core.database.pool.name} {outcome} up to date.")
