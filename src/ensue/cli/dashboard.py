"""`ensue dashboard`."""

from typing import Annotated

import typer

from ensue.cli.options import open_app


def dashboard(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8321,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
) -> None:
    """Serve the dashboard, and print its URL. $ENSUE_DASHBOARD_TOKEN fixes the token."""
    from ensue.web import serve

    serve(open_app(context), host=host, port=port, read_only=read_only)
