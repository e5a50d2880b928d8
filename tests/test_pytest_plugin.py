"""The fixtures, as a user's project gets them: by the entry point, in a pytest of its own."""

import os
import subprocess
import sys
import textwrap

import pytest
from sqlalchemy import inspect

SHOP = """
    import ensue
    app = ensue.App("sqlite:///real.db")

    @app.task
    def double(number: int) -> int:
        return 2 * number
"""
NAMED = '[tool.ensue]\napp = "shop:app"'
ONE_JOB = """
    def test_one_job(isolated):
        from shop import double
        double.using(delay=900).enqueue(21)
        assert isolated.drain() == 0
        isolated.advance(900)
        isolated.drain()
        assert [job.result for job in isolated.jobs()] == [42]
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(files, *, cwd=".", **env):
        for name, text in {"pyproject.toml": "", "shop.py": SHOP, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "ensue", "-W", "error"],
            cwd=tmp_path / cwd,
            env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **env},
            capture_output=True,
            text=True,
        ).stdout

    return run


def test_each_test_gets_an_empty_database_and_the_real_one_is_untouched(run_pytest, tmp_path):
    files = {"pyproject.toml": NAMED, "tests/test_a.py": ONE_JOB, "tests/test_b.py": ONE_JOB}
    assert "2 passed" in run_pytest(files, cwd="tests")
    assert not list(tmp_path.rglob("*.db"))


def test_the_environment_can_name_the_app(run_pytest):
    assert "1 passed" in run_pytest({"test_shop.py": ONE_JOB}, ENSUE_APP="shop")


@pytest.mark.only("postgresql")
def test_the_app_and_the_database_can_be_overridden(run_pytest, url, engine):
    conftest = """
        import os, pytest, shop

        @pytest.fixture
        def ensue_app():
            return shop.app

        @pytest.fixture
        def ensue_url():
            return os.environ["SERVER"]
    """
    assert "1 passed" in run_pytest({"conftest.py": conftest, "test_shop.py": ONE_JOB}, SERVER=url)
    assert "ensue_jobs" in inspect(engine).get_table_names()


@pytest.mark.parametrize(
    ("settings", "advice"),
    [("", "a fixture called ensue_app"), (NAMED.replace(":app", ":ap"), "Name shop:app.")],
)
def test_an_app_that_cannot_be_found_is_explained(run_pytest, settings, advice):
    output = run_pytest({"pyproject.toml": settings, "test_shop.py": ONE_JOB})
    assert "1 error" in output
    assert advice in output
    assert "target.py" not in output


def test_a_project_that_does_not_use_it_loads_nothing_and_keeps_its_names(run_pytest):
    tests = """
        import sys, pytest

        @pytest.fixture
        def isolated():
            return "mine"

        def test_unaffected(isolated):
            assert isolated == "mine"
            ours = {name for name in sys.modules if name.startswith("ensue")}
            assert ours == {"ensue", "ensue.pytest_plugin"}
            assert not {"sqlalchemy", "msgspec", "typer"} & set(sys.modules)
    """
    files = {"pyproject.toml": "[tool.ensue]\napp = 7", "test_other.py": tests}
    assert "1 passed" in run_pytest(files)
