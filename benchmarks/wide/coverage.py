"""Finding what is public, but neither timed nor left out for a reason."""

import inspect

import typer

from ensue.cli.root import cli
from ensue.web import dashboard

from .calls import twin_of
from .interfaces import request_of
from .shop import app, wait

LEFT_OUT = {
    "declares a handler, once, at import": "app.task app.subscriber app.listener app.command "
    "app.aggregate app.saga app.projection app.include app.around app.lifespan app.bridge "
    "app.with_hooks aggregates.add",
    "takes microseconds, and has the dispatch suite": "bus hooks",
    "is part of each call that takes options": "task.using",
    "only spells a name": "aggregates.stream",
    "serves every web request that is timed": "ensue-dashboard",
    "needs a WordPress site, and has the moving_in suite": "ensue-wordpress-import",
}


def untimed(operations):
    excused = set(" ".join(LEFT_OUT.values()).split())
    names = [*_methods(operations), *_commands(operations), *_routes(operations)]
    return [name for name in names if excused.isdisjoint({name, name.partition(".")[0]})]


def _methods(operations):
    calls = [each.call for each in operations if each.call]
    timed = [call.method for call in calls] + [call.inside.method for call in calls if call.inside]
    timed += map(twin_of, timed.copy())
    namespaces = {name: each for name, each in vars(app).items() if not name.startswith("_")}
    for owner, namespace in (namespaces | {"app": app, "task": wait, "hooks": app.hooks}).items():
        for name, method in inspect.getmembers(namespace, inspect.ismethod):
            if not name.startswith("_") and method not in timed:
                yield f"{owner}.{name}"


def _commands(operations):
    def leaves(command, path):
        children = getattr(command, "commands", {})
        return [leaf for n, c in children.items() for leaf in leaves(c, [*path, n])] or [path]

    timed = [each.cli.split() for each in operations if each.cli]
    for path in leaves(typer.main.get_command(cli), []):
        if not any(words[: len(path)] == path for words in timed):
            yield "-".join(["ensue", *path])


def _routes(operations):
    routes = [r for r in dashboard(app, authorize=bool).routes if hasattr(r, "methods")]
    timed = [
        next(r for r in routes if method in r.methods and r.path_regex.match(url.split("?")[0]))
        for method, url, _ in (request_of(each.web) for each in operations if each.web)
    ]
    return [route.path for route in routes if route not in timed]
