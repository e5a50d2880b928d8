"""`ensue wordpress`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ensue.cli import output
from ensue.cli.options import Json, Several, open_app, split
from ensue.cli.progress import ProgressBar
from ensue.cli.target import Target
from ensue.errors import ConfigurationError
from ensue.wording import counted, first_few

if TYPE_CHECKING:
    from ensue.wordpress import Site
    from ensue.wordpress.importing import Import, Left

cli = typer.Typer(help="Connect a WordPress site, or move its queue in.", no_args_is_help=True)


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


@cli.command()
def plugin(
    context: typer.Context,
    output_to: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A file, or a mu-plugins folder. By default, print it."
        ),
    ] = None,
    hook: Annotated[
        Several, typer.Option(metavar="NAME[:ARG,…]", help="Also forward this hook. Repeat it.")
    ] = None,
    event: Annotated[
        Several, typer.Option(metavar="NAME", help="Only these ready events, or none.")
    ] = None,
    post_to: Annotated[
        str | None, typer.Option(metavar="URL", help="Post to this endpoint of yours.")
    ] = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Of the app's sites.")] = None,
) -> None:
    """Write out the must-use plugin, for the hooks that the app's Site forwards and these."""
    from ensue.wordpress.plugin import ready_event

    chosen = _site(context, site)
    if events := split(event):
        chosen._ready = [ready_event(each) for each in events if each.lower() != "none"]
    for name, _, args in (each.partition(":") for each in hook or ()):
        chosen.forward(name, args=args)
    source = chosen.plugin(post_to=post_to)
    if output_to is None:
        typer.echo(source, nl=False)
        return
    file = output_to / "ensue.php" if output_to.suffix.lower() != ".php" else output_to
    draft = file.with_suffix(".tmp")  # so that the site never loads half of it
    try:
        file.parent.mkdir(exist_ok=True)
        draft.write_text(source, "utf-8")
        draft.replace(file)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot write {file}: {error.strerror}. Check --output."
        ) from None
    output.say(f"Wrote {file}.")


def _site(context: typer.Context, name: str | None) -> "Site":
    from ensue.wordpress import Site

    target = Target.find(context.obj)
    modules = target.app()._wired.modules if target.name else []
    sites = {each.name or "": each for each in modules if isinstance(each, Site)}
    if name is None and len(sites) < 2:
        return next(iter(sites.values()), None) or Site()
    if name not in sites:
        raise ConfigurationError(f"Choose with --site. The app has: {', '.join(sites) or 'none'}.")
    return sites[name]


@cli.command("import")
def import_actions(
    context: typer.Context,
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL", envvar="ENSUE_WORDPRESS_URL", help="The site's database: mysql://…."
        ),
    ],
    prefix: Annotated[str | None, typer.Option(help="Of its tables, if there are several.")] = None,
    hook: Annotated[Several, typer.Option(metavar="NAME", help="Only this hook.")] = None,
    group: Annotated[Several, typer.Option(metavar="NAME", help="Only this group.")] = None,
    history: Annotated[bool, _flag("--history", "Complete and canceled actions too.")] = False,
    logs: Annotated[bool, _flag("--logs", "Each action's log too.")] = False,
    move: Annotated[bool, _flag("--move", "Cancel each pending action on the site.")] = False,
    dry_run: Annotated[bool, _flag("--dry-run", "Change nothing, here or there.")] = False,
    json: Json = False,
) -> None:
    """Copy Action Scheduler's queue. It can be interrupted, and run again."""
    from ensue.wordpress.importing import Import
    from ensue.wordpress.tables import Tables

    hooks, groups = split(hook) or [], split(group) or []
    if not all((*hooks, *groups)):  # an empty shell variable must not come to mean everything
        raise ConfigurationError("--hook or --group is blank. To take everything, leave it out.")
    tables = context.with_resource(closing(Tables(url, prefix)))
    core, left = open_app(context)._core, list["Left"]()
    if not dry_run:
        core.database.prepare()  # before a move has canceled anything
    work = Import(core, tables, hooks, groups, history, logs, move, dry_run)
    work.on_left = left.append if json else _say_left
    try:
        with closing(ProgressBar(work.total() if sys.stderr.isatty() else 0)) as bar:
            for done in work.pages():
                if sys.stderr.isatty():
                    bar.show(done)
    except BaseException:
        output.complain("The import is unfinished. Run it again: nothing will be doubled.")
        raise
    if json:
        found = work.summary
        rest = {"imported": {**found.imported}, "hooks": sorted(found.hooks)}
        output.as_json(vars(found) | rest | {"left": [each._asdict() for each in left]})
    else:
        _sum_up(work)


def _say_left(left: "Left") -> None:
    output.say(f"Left alone: action {left.id} ({left.hook}): {left.reason}.")


def _sum_up(work: "Import") -> None:
    summary, would = work.summary, work.dry_run
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(summary.imported.items()))
    total = counted(summary.imported.total(), "action")
    output.say(f"{'Would import' if would else 'Imported'} {total}{f': {kinds}' if kinds else ''}.")
    if summary.already or summary.left:
        output.say(f"{summary.already:,} were here already, and {summary.left:,} left alone.")
    elif work.hooks and not summary.imported:
        output.say("No action matches. A hook must be in its exact letter case.")
    if summary.moved:
        output.say(f"{'Would cancel' if would else 'Canceled'} {summary.moved:,} on the site.")
    if summary.hooks and not work.move:
        output.say(
            "The site is unchanged, so PHP will still run these actions too. "
            "To cancel them there, add --move."
        )
    if unheard := sorted(hook for hook in summary.hooks if not work.core.hooks.has_action(hook)):
        listed = first_few(unheard, 10)
        output.say(f"These wait until a worker has a callback for their hook: {listed}.")
    if work.layout.may_have_posts:
        output.say("The site may still have older actions as posts. To include them, first run:")
        output.say("  wp action-scheduler migrate")
