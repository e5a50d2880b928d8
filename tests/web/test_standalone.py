"""`ensue dashboard`, as a process."""

import re
import signal
import socket
import subprocess
from contextlib import ExitStack

import httpx
import psutil
import pytest

pytestmark = pytest.mark.only("sqlite")

SOURCE = "import ensue\napp = ensue.App()\n"
VARIABLE = "ENSUE_DASHBOARD_TOKEN"


@pytest.fixture
def start(project, monkeypatch):
    """Gives the process, the line that it printed, and a client that has no token."""
    monkeypatch.delenv(VARIABLE, raising=False)
    project.write(SOURCE)

    def start(*options, env=None):
        arguments = ("dashboard", "--port", 0, *options)
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        process = stack.enter_context(project._spawn(arguments, env, **pipes))
        stack.callback(process.kill)
        line = process.stdout.readline() or process.stderr.read()
        address = re.search(r"http://127\.0\.0\.1:\d+", line)
        assert address, line
        client = httpx.Client(base_url=address[0], trust_env=False, timeout=60)
        return process, line, stack.enter_context(client)

    with ExitStack() as stack:
        yield start


def token_in(line):
    return line.strip().partition("?token=")[2]


def test_it_serves_loopback_to_whoever_has_its_token_until_ctrl_c(start, project):
    process, line, client = start()
    token, sockets = token_in(line), psutil.Process(process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
    assert len(token) >= 32

    for wrong in ("", "wrong", token[:-1], token.swapcase()):
        for response in (
            client.get("/", params={"token": wrong}),
            client.get("/health", headers={"authorization": f"Bearer {wrong}".strip()}),
            client.get("/jobs", headers={"cookie": f"ensue_{client.base_url.port}={wrong}"}),
        ):
            assert response.status_code == 403 and "with its token" in response.text
    assert client.get("/", params={"token": "é\x00"}).status_code == 403
    assert not client.cookies

    assert client.get("/metrics", headers={"authorization": f"Bearer {token}"}).status_code == 200
    assert client.get("/metrics", params={"token": token}).status_code == 200
    client.cookies.clear()

    opened = client.get(f"/jobs?state=dead&token={token}", headers={"accept": "text/html"})
    assert opened.headers["location"].endswith("/jobs?state=dead")
    assert "HttpOnly" in opened.headers["set-cookie"]
    page = client.get("/")
    assert page.status_code == 200 and token not in page.text

    client.cookies["ensue_csrf"] = "kept"
    assert client.post("/queues/pause?name=mail", data={"csrf": "kept"}).status_code == 303
    assert project.app.queues.paused() == ["mail"]

    process.send_signal(signal.SIGINT)
    output = "".join(process.communicate(timeout=60))
    assert process.returncode == 0 and "Traceback" not in output and token not in output


def test_ctrl_c_as_soon_as_the_url_is_printed(start):
    process, _, _ = start()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "") and process.returncode == 0


def test_each_start_has_a_new_token(start):
    (_, line, _), (_, _, second) = start(), start()
    assert second.get("/", params={"token": token_in(line)}).status_code == 403


def test_a_fixed_token_is_used_and_not_printed(start):
    token = "in+base/64+with+padding=="
    _, line, client = start(env={VARIABLE: token})
    assert token not in line and VARIABLE in line
    assert client.get("/", headers={"authorization": f"Bearer {token}"}).status_code == 200
    assert client.get("/").status_code == 403
    assert client.get(f"/?token={token}").status_code == 200
    assert client.get("/").status_code == 200


def test_read_only(start, project):
    _, line, client = start("--read-only")
    assert "Read-only" in client.get("/", params={"token": token_in(line)}).text
    client.cookies["ensue_csrf"] = "kept"
    response = client.post("/queues/pause?name=mail", data={"csrf": "kept"})
    assert response.status_code == 403 and "nothing was changed" in response.text
    assert project.app.queues.paused() == []


def refusal(project, *options, env=None):
    project.write(SOURCE)
    result = project.run("dashboard", *options, env=env)
    assert result.returncode != 0 and "Traceback" not in result.stderr and not result.stdout
    return " ".join(result.stderr.split())


@pytest.mark.parametrize("token", ["hunter2", "ключ" * 5])
def test_a_weak_or_unusable_token_is_refused(project, token):
    message = refusal(project, "--port", 0, env={VARIABLE: token})
    assert "16 characters or more" in message and token not in message


def test_a_port_in_use(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(project, "--port", port)
    assert f"port {port}" in message and "another --port" in message


def test_without_the_web_extra(project):
    hide = "import sys\nsys.modules['uvicorn'] = None\n"
    (project.directory / "sitecustomize.py").write_text(hide)
    assert "pip install 'ensue[web]'" in refusal(project, "--port", 0, env={})
