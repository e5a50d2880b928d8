"""Finding the app, and saying what is wrong when that fails."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import text

pytestmark = pytest.mark.only("sqlite")

SHOP = 'from ensue import App\napp = App("sqlite:///shop.db")\n'


@pytest.fixture
def shop(project, monkeypatch):
    """A project whose app is not named for it."""
    monkeypatch.delenv("ENSUE_DATABASE_URL")
    (project.directory / "shop.py").write_text(SHOP)
    return project


def database_of(result):
    assert result.returncode == 0, result.stderr
    return Path(json.loads(result.stdout)["database"]).name


def refusal(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    "command",
    [
        "--app shop:app status --json",
        "status --app shop --json",
        "status --json --app=shop.py",
    ],
)
def test_the_app_is_named_before_or_after_the_command(shop, command):
    assert database_of(shop.run(*command.split(), env={"ENSUE_APP": "other"})) == "shop.db"


def test_the_variable_outranks_pyproject(shop):
    (shop.directory / "pyproject.toml").write_text('[tool.ensue]\napp = "other"')
    assert database_of(shop.run("status", "--json", env={"ENSUE_APP": " shop "})) == "shop.db"


def test_pyproject_names_the_app_for_the_folders_below_it(shop):
    (shop.directory / "pyproject.toml").write_text('[tool.ensue]\napp = "shop:app"')
    shop.directory /= "below"
    shop.directory.mkdir()
    assert database_of(shop.run("status", "--json", env={"PYTHONPATH": ""})) == "shop.db"


def test_the_installed_script_imports_from_the_current_directory(shop, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    command = [Path(sys.executable).with_name("ensue"), "--app", "shop", "worker", "--burst"]
    result = subprocess.run(command, cwd=shop.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "is ready" in result.stderr


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        (SHOP, "shpo:app", "There is no module 'shpo'"),
        (SHOP, "shop:ap", "shop:ap does not exist. Name shop:app."),
        (SHOP, "shop:App", "not an App"),
        (SHOP, "postgresql://me:hunter2@127.0.0.1/shop", "module:attribute"),
        ("", "shop", "holds no ensue.App"),
        (f"{SHOP}other = App()", "shop", "shop:app or shop:other"),
        ('import ensue\nensue.App("oracle://me:hunter2@127.0.0.1/a")', "shop", "not a supported"),
    ],
)
def test_a_wrong_app_is_refused_in_a_line(shop, source, name, expected):
    (shop.directory / "shop.py").write_text(source)
    line = refusal(shop.run("--app", name, "status"))
    assert expected in line
    assert "hunter2" not in line


@pytest.mark.parametrize("content", ["[tool.ensue", "[tool.ensue]\napp = 3", "tool.ensue = 3"])
def test_a_broken_pyproject_is_named(shop, content):
    (shop.directory / "pyproject.toml").write_text(content)
    assert "pyproject.toml" in refusal(shop.run("status"))


def test_the_modules_own_error_has_its_traceback_and_no_locals(shop):
    (shop.directory / "shop.py").write_text('secret = "hunter2"\nimport not_installed')
    result = shop.run("--app", "shop", "status")
    assert result.returncode == 1
    assert 'shop.py", line 2' in result.stderr
    assert "No module named 'not_installed'" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("source", "files"),
    [("def broken(:", ["shop"]), ("1 / 0", ["shop"]), ("import parts", ["shop", "parts"])],
)
def test_the_traceback_starts_in_the_module(shop, source, files):
    (shop.directory / "shop.py").write_text(source)
    (shop.directory / "parts.py").write_text("def broken(:")
    result = shop.run("--app", "shop", "worker")
    assert result.returncode == 1
    assert [Path(each).stem for each in re.findall('File "(.*)"', result.stderr)] == files


@pytest.mark.parametrize("command", ["status", "jobs", "worker"])
def test_looking_creates_no_database(shop, command):
    assert "--app" in refusal(shop.run(command))
    assert not list(shop.directory.glob("*.db*"))


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
@pytest.mark.parametrize("command", ["status", "worker"])
def test_an_unreachable_database_is_one_line_with_no_password(shop, scheme, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/shop"
        (shop.directory / "shop.py").write_text(f"import ensue\napp = ensue.App({url!r})")
        line = refusal(shop.run("--app", "shop", command))
    assert "Check that the server is running" in line
    assert "hunter2" not in line


def test_a_missing_driver_comes_with_its_cure(shop):
    (shop.directory / "psycopg.py").write_text("raise ImportError")
    result = shop.run("status", env={"ENSUE_DATABASE_URL": "postgresql:///shop"})
    assert "ensue[postgres]" in refusal(result)


def test_a_newer_schema_is_refused(project, engine):
    project.write("import ensue\napp = ensue.App()").app.migrate()
    with engine.begin() as connection:
        connection.execute(text("UPDATE ensue_meta SET value = 999 WHERE name = 'schema'"))
    for command in ("status", "migrate", "worker"):
        assert "Upgrade Ensue" in refusal(project.run(command))


def test_help_imports_neither_the_engine_nor_the_app(shop):
    result = shop.run("--help", env={"ENSUE_APP": "shop", "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "worker" in result.stdout
    assert "typer" in imported
    assert not imported & {"sqlalchemy", "msgspec", "rich", "shop"}
