"""Ensue as a user gets it: installed into an empty environment, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
# Bytecode is wanted, or each process would compile SQLAlchemy again.
ENV = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def run(*command, cwd=None, status=0, **env):
    result = subprocess.run(command, cwd=cwd, env=ENV | env, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def interpreter(version):
    name = f"python{version}"
    candidates = [shutil.which(name)]
    if pyenv := shutil.which("pyenv"):
        root = Path(run(pyenv, "root").stdout.strip())
        candidates += root.glob(f"versions/{version}.*/bin/{name}")
    for each in filter(None, candidates):  # a shim is on the path even if it leads nowhere
        if subprocess.run([each, "-V"], capture_output=True).returncode == 0:
            return each
    pytest.skip(f"no {name}: install it, on the path or with pyenv")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which shows that to be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (file,) = folder.glob("*.whl")
    return file.as_uri()


@pytest.fixture
def git():
    """What has been committed."""
    if not (ROOT / ".git").exists():
        pytest.skip("no git repository: run this in a clone")
    return f"git+{ROOT.as_uri()}"


class Installation:
    def __init__(self, folder, version, *wanted):
        self.folder, self.bin = folder, folder / "env" / "bin"
        uv, pinned = find_uv_bin(), ("--constraint", ROOT / "constraints.txt")
        run(uv, "venv", "--python", interpreter(version), "env", cwd=folder)
        run(uv, "pip", "install", "--python", self.bin / "python", *pinned, *wanted, cwd=folder)

    def run(self, program, *arguments, **options):
        return run(self.bin / program, *arguments, cwd=self.folder, **options)

    def check_the_main_job(self):
        """The README's example, with a worker in place of `drain`."""
        example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
        (self.folder / "shop.py").write_text(example[1].replace("app.drain()", ""), "utf-8")
        self.run("python", "shop.py")

        assert "shipping A-1" in self.run("ensue", "--app", "shop:app", "worker", "--burst").stdout
        jobs = json.loads(self.run("ensue", "--app", "shop:app", "jobs", "--json").stdout)
        assert [job["state"] for job in jobs] == ["succeeded"]


def test_the_wheel_works_alone_and_names_each_missing_extra(wheel, tmp_path):
    bare = Installation(tmp_path, "3.11", wheel)
    bare.check_the_main_job()

    assert list(tmp_path.glob("env/lib/*/site-packages/ensue/py.typed"))
    assert bare.run("ensue", "wordpress", "plugin").stdout.startswith("<?php")
    (tmp_path / "traced.py").write_text("import ensue.integrations.opentelemetry")
    (tmp_path / "hosted.py").write_text("import ensue.integrations.django")
    for extra, command, url in [
        ("postgres", "status", "postgresql://127.0.0.1/shop"),
        ("mysql", "status", "mysql://127.0.0.1/shop"),
        ("web", "dashboard --app shop", ""),
        ("reload", "worker --reload --app shop", ""),
        ("opentelemetry", "worker --app traced", ""),
        ("django", "worker --app hosted", ""),
    ]:
        result = bare.run("ensue", *command.split(), status=1, ENSUE_DATABASE_URL=url)
        assert re.fullmatch(rf"Error: .* Run: pip install 'ensue\[{extra}\]'\n", result.stderr)


def test_a_git_url_works_and_brings_the_fixtures(git, tmp_path):
    installed = Installation(tmp_path, "3.12", git, "pytest")
    installed.check_the_main_job()

    (tmp_path / "test_shop.py").write_text("def test_empty(isolated): assert not isolated.jobs()")
    # A project's own test runner may have imported Ensue already, which pytest might warn of.
    runner = "import ensue, pytest; raise SystemExit(pytest.main(['-W', 'error', 'test_shop.py']))"
    assert "1 passed" in installed.run("python", "-c", runner, ENSUE_APP="shop").stdout


@pytest.mark.parametrize(("source", "version"), [("wheel", "3.13"), ("git", "3.11")])
def test_the_web_extra_serves_its_pages_and_assets(source, version, request, tmp_path):
    full = Installation(tmp_path, version, f"ensue[web] @ {request.getfixturevalue(source)}")
    full.check_the_main_job()

    command = [full.bin / "ensue", "--app", "shop:app", "dashboard", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENV, stdout=subprocess.PIPE) as server:
        try:
            url = httpx.URL(server.stdout.readline().decode().split()[-1])
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
                front = client.get(url).raise_for_status().text
                links = set(re.findall(r'(?:href|src)="(/[^"?]*)', front))
                links.remove("/health")  # which is right to fail, with no worker running
                answers = {link: client.get(url.join(link)).raise_for_status() for link in links}
        finally:
            server.terminate()
    assert {Path(link).suffix for link in links} == {"", ".css", ".js", ".svg"}
    assert ">ship<" in answers["/jobs"].text
    assert "OrderPaid" in answers["/map"].text


def test_help_imports_nothing_heavy():
    report = run(sys.executable, "-X", "importtime", "-m", "ensue", "--help").stderr
    packages = set(re.findall(r"\| +(\w+)", report))
    assert "typer" in packages
    assert not packages & {"sqlalchemy", "rich", "starlette", "psutil", "asyncio", "watchfiles"}
