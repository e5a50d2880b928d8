"""The manual is true: its examples run, its links lead somewhere, and its reference is whole.

What follows a block's language says how it is treated:

    python              One of the page's blocks, which run in order as one script
    python fragment     Only compiled
    ANY file=NAME       Added to that file. A page that has one is followed as a reader would:
    console             Each `$ command` must succeed and print what follows, with `...` for gaps
    console repeat      The same, tried until it does, since a worker may still be at it
    console background  Left running in another terminal, and stopped at the end with Ctrl-C
"""

import ast
import importlib
import inspect
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import psutil
import pytest

import ensue
from ensue.actions.namespace import ActionOptions
from ensue.commanding import ProjectionOptions
from ensue.commands.handler import CommandOptions
from ensue.events.subscriber import SubscriberOptions
from ensue.jobs.filters import Filters
from ensue.jobs.options import JobOptions
from ensue.schedules.declared import TaskOptions
from ensue.worker.settings import WorkerOptions
from support.processes import kill
from support.waiting import wait_until

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(?P<kind>[^\n]*)\n(?P<code>.*?)^\1```", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    kind: str
    code: str
    lines_before: int

    @property
    def file(self):
        return self.kind.partition(" file=")[2]


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    for found in BLOCK.finditer(text):
        before = text.count("\n", 0, found.start("code"))
        yield Block(found["kind"].strip(), textwrap.dedent(found["code"]), before)


def each_page(having=None):
    pages = [page for page in PAGES if not having or any(map(having, blocks(page)))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page(lambda block: block.kind.startswith("python") and not block.file)
def test_examples(page, tmp_path):
    source = ""  # padded, so that a traceback's line numbers are the page's
    for kind, code, before in blocks(page):
        if kind == "python fragment":
            compile("\n" * before + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        elif kind == "python":
            source += "\n" * (before - source.count("\n")) + code
        else:
            assert not kind.startswith("python") or "file=" in kind, f"Nothing runs ```{kind}"
    (tmp_path / "example.py").write_text(source, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert result.returncode == 0, f"{page.name}:\n{result.stdout}{result.stderr}"


@each_page(lambda block: block.file)
def test_walkthrough(page, tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("ENSUE_", "PYTEST_"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    terminal = {"cwd": tmp_path, "env": env, "stderr": subprocess.STDOUT}
    with ExitStack() as running:
        for block in blocks(page):
            if block.file:
                with (tmp_path / block.file).open("a", encoding="utf-8") as file:
                    file.write(block.code)
            elif block.kind.startswith("console"):
                for typed in re.split(r"^\$ ", block.code, flags=re.MULTILINE)[1:]:
                    command, _, shown = typed.partition("\n")
                    if block.kind == "console background":
                        running.enter_context(left_running(command, shown, terminal))
                    else:
                        enter(command, shown, terminal, repeat=block.kind == "console repeat")


def enter(command, shown, terminal, *, repeat):
    def output():
        result = subprocess.run(command, shell=True, stdout=subprocess.PIPE, text=True, **terminal)
        assert result.returncode == 0, f"$ {command}\n{result.stdout}"
        return result.stdout

    expect(command, shown, output, patience=60 if repeat else 0)


@contextmanager
def left_running(command, shown, terminal):
    with NamedTemporaryFile() as screen:
        process = psutil.Popen(shlex.split(command), stdout=screen, process_group=0, **terminal)
        try:
            expect(command, shown, lambda: read(Path(screen.name)), patience=60)
            yield
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(60) == 0, f"$ {command}\n{read(Path(screen.name))}"
        finally:
            with suppress(psutil.NoSuchProcess):
                kill([*process.children(recursive=True), process])
            process.wait()


def expect(command, shown, output, patience):
    parts = [" ".join(part.split()) for part in shown.split("...")]
    pattern, latest = ".*".join(map(re.escape, parts)), ""

    def matches():
        nonlocal latest
        return re.search(pattern, " ".join((latest := output()).split()))

    try:
        wait_until(matches, timeout=patience)
    except AssertionError as error:
        error.add_note(f"$ {command}\n{latest}\nThe page shows:\n{shown}")
        raise


def prose(page):
    return BLOCK.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"]+)', text)


@each_page()
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - listed == set()


REFERENCE = ROOT / "docs/reference.md"
EXPORTS = {
    "ensue.testing": None,  # all in its __all__
    "ensue.web": None,
    "ensue.wordpress": None,
    "ensue.integrations": None,
    "ensue.integrations.brokers": None,
    "ensue.integrations.django": None,
    "ensue.integrations.django.backend": ["EnsueBackend"],
    "ensue.integrations.alembic": ["include_name"],
    "ensue.integrations.fastapi": ["lifespan"],
    "ensue.integrations.flask": ["Ensue"],
    "ensue.integrations.opentelemetry": ["instrument"],
}
WITH_METHODS = {"Task", "JobContext", "Saga", "Bus", "Hooks", "Isolated"}
WITH_METHODS |= {"Site", "Broker", "DjangoApp", "Ensue"}
NAMESPACES = ["jobs", "queues", "events", "subscriptions", "schedules", "actions"]
NAMESPACES += ["aggregates", "projections", "sagas"]
INTERNAL = {"app.aggregates.add", "app.aggregates.registered"}
INTERNAL |= {"Hooks.add_bridge"}


def rows(text):
    return [line[2:].split(" | ") for line in text.splitlines() if line.startswith("| `")]


def entries():
    """What the reference's first columns hold: names, signatures, `option=` and `$VARIABLE`."""
    return [entry for row in rows(read(REFERENCE)) for entry in re.findall("`(.+?)`", row[0])]


def members(owner):
    names = {name for name in dir(owner) if not name.startswith("_")}
    return names - {f"a{name}" for name in names} - {"await_"}


@pytest.fixture(scope="module")
def public():
    """What Ensue exports, and all else of its that the manual imports, by name."""
    found = {name: getattr(ensue, name) for name in ensue.__all__}
    imports = list(EXPORTS.items())
    for page in PAGES:
        for module, names in re.findall(r"from (ensue\.[\w.]+) import ([\w, ]+)", read(page)):
            imports.append((module, [name.split()[0] for name in names.split(",")]))
    for module, names in imports:
        imported = importlib.import_module(module)
        found |= {f"{module}.{name}": getattr(imported, name) for name in names or imported.__all__}

    app = ensue.App()
    owners = {"app": app} | {f"app.{name}": getattr(app, name) for name in NAMESPACES}
    by_short_name = {name.rpartition(".")[2]: value for name, value in found.items()}
    owners |= {name: by_short_name[name] for name in WITH_METHODS}
    for prefix, owner in owners.items():
        bases = {ensue.App, ensue.Module}.intersection(getattr(owner, "__mro__", ()))
        names = members(owner).difference(*map(members, bases))
        found |= {f"{prefix}.{name}": getattr(owner, name) for name in names}

    containers = {"testing", "web", *(f"app.{name}" for name in NAMESPACES)}
    return {name: value for name, value in found.items() if name not in INTERNAL | containers}


def test_the_reference_has_every_public_name_and_no_other(public):
    names = {entry.partition("(")[0] for entry in entries() if entry[0] != "$" and entry[-1] != "="}
    assert names == set(public)


def test_the_references_signatures_are_the_real_ones(public):
    def pattern(parameter):
        name, default = parameter.name, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return "…"
        if default is parameter.empty:
            return name
        if not isinstance(default, int | float | str | tuple | None):
            return f"{name}=[^,]+"  # in words
        return re.escape(f"{name}={'' if default is None else repr(default)}".replace("'", '"'))

    def is_real(name, written):
        parameters = inspect.signature(public[name]).parameters.values()
        real = ", ".join(pattern(each) for each in parameters if each.name != "self")
        return re.fullmatch(real.replace("…, …", "…"), written)

    calls = filter(None, (re.fullmatch(r"([\w.]+)\((.*)\)", entry) for entry in entries()))
    assert [call[0] for call in calls if not is_real(*call.groups())] == []


def test_the_reference_has_every_option_and_no_other():
    kinds = TaskOptions, SubscriberOptions, CommandOptions, ProjectionOptions, JobOptions
    kinds += ActionOptions, WorkerOptions, Filters
    options = {f"{name}=" for kind in kinds for name in kind.__optional_keys__}
    assert {entry for entry in entries() if entry.endswith("=")} == options


def test_the_references_records_have_their_real_fields():
    records = rows(read(REFERENCE).partition("## Records")[2].partition("\n## ")[0])
    assert records
    for name, fields, _ in records:
        record = getattr(ensue, name.strip("`"))
        assert set(fields.split(", ")) == members(record) | set(
            inspect.signature(record).parameters
        )


def test_the_reference_has_every_environment_variable_and_no_other():
    source = "".join(map(read, ROOT.glob("src/**/*.py")))
    variables = re.findall(r'(?:os\.environ\.get\(|envvar=|_VARIABLE = )"(\w+)"', source)
    assert {entry[1:] for entry in entries() if entry.startswith("$")} == set(variables)
