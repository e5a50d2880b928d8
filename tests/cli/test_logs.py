"""What `ensue worker` prints."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

pytestmark = pytest.mark.only("sqlite")

SHOP = """
    import logging, os
    import ensue
    app = ensue.App()
    log = logging.getLogger("shop")
    if os.getenv("STYLE"):
        logging.basicConfig(format="> %(message)s")

    @app.task
    async def say(text: str):
        log.warning("%s", text)

    @app.task(retry=ensue.Retry(times=0))
    def charge():
        try:
            {}["card"]
        except KeyError as error:
            raise ValueError("declined \\x1b[2J") from error

    @app.task(retry=ensue.Retry(delay=3600))
    def flaky():
        raise OSError
"""
UNRULY = "café \x1b[2J\r\u202e\n2030-01-01 00:00:00 ERROR   forged"
START = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d "


@pytest.fixture
def shop(project):
    shop = project.write(SHOP)
    shop.say.enqueue(UNRULY)
    shop.charge.enqueue()
    return shop


def on_a_terminal(project, *options, no_color=""):
    ours, theirs = pty.openpty()
    command = ["ensue", "worker", "--burst", "--app", project.module.__name__, *options]
    env = {**os.environ, "NO_COLOR": no_color}
    with subprocess.Popen([sys.executable, "-m", *command], stderr=theirs, env=env) as process:
        os.close(theirs)
        output = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # how a pty ends
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0, output
    return output.decode()


def test_text_names_the_job_and_shows_why_it_failed(project, shop):
    output = project.run("worker", "--burst").stderr

    assert re.search(rf"^{START}INFO    ensue\[\d+\]: Serving all queues", output, re.M)
    assert re.search(rf"^{START}WARNING say#1: café \\x1b\[2J\\r\\u202e\n  2030", output, re.M)
    assert all(re.match(f"{START}|  ", line) for line in output.splitlines())
    assert "\x1b" not in output
    failure = output.partition("charge (job 2, attempt 1) failed: ValueError: declined")[2]
    assert "KeyError: 'card'" in failure
    assert set(re.findall(r'File "(.*)", line', failure)) == {shop.__file__}


def test_each_outcome_is_reported(project, shop):
    shop.flaky.enqueue()
    output = project.run("worker", "--burst", "--log-level", "debug").stderr
    assert re.search(r"DEBUG .*: say \(job 1\) succeeded", output)
    assert re.search(r"ERROR .*: charge \(job 2\) is a dead letter. See: ensue jobs log 2", output)
    assert re.search(r"INFO .*: flaky \(job 3\) will be tried again", output)


def test_the_apps_own_format_is_made_safe_too(project, shop):
    output = project.run("worker", "--burst", env={"STYLE": "1"}).stderr
    assert "> café \\x1b[2J\\r\\u202e\n  2030" in output
    assert "KeyError: 'card'" in output


@pytest.mark.parametrize(
    ("no_color", "level"), [("", "\x1b[33mWARNING\x1b[0m"), ("1", "WARNING")], ids=["on", "off"]
)
def test_a_terminal_gets_colour_unless_it_declines(project, shop, no_color, level):
    output = on_a_terminal(project, no_color=no_color)
    assert f" {level} say#1: café" in output
    assert "\x1b[2J" not in output


def test_json_has_the_jobs_fields_whatever_the_apps_format(project, shop, monkeypatch):
    monkeypatch.setenv("STYLE", "1")
    output = on_a_terminal(project, "--log-format", "JSON")

    assert output.isascii()
    entries = [json.loads(line) for line in output.splitlines()]
    by_job = {entry.get("job"): entry for entry in entries}
    said, failed = by_job["say"], by_job["charge"]
    assert datetime.fromisoformat(said.pop("time")).utcoffset() == timedelta(0)
    assert said.pop("process") != entries[0]["process"]
    assert said == {
        "level": "WARNING",
        "logger": "shop",
        "message": UNRULY,
        "job": "say",
        "job_id": 1,
        "attempt": 1,
    }
    assert (failed["job_id"], failed["logger"]) == (2, "ensue")
    assert "KeyError: 'card'" in failed["traceback"]


def test_json_carries_the_trace_and_a_logged_exception(project):
    shop = project.write("""
        import logging
        import ensue
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from ensue.integrations.opentelemetry import instrument

        app = ensue.App()
        instrument(app, tracer_provider=TracerProvider())

        @app.task
        def divide():
            try:
                1 / 0
            except ZeroDivisionError:
                logging.exception("survived")
            return trace.format_trace_id(trace.get_current_span().get_span_context().trace_id)
    """)
    job = shop.divide.enqueue()
    result = project.run("worker", "--burst", "--log-format", "json", "--log-level", "error")

    entry = json.loads(result.stderr)
    assert entry["trace_id"] == shop.app.jobs.get(job.id).result
    assert entry["traceback"].endswith("ZeroDivisionError: division by zero")


def test_json_has_warnings_and_stacks(project):
    shop = project.write("""
        import logging, os, warnings
        import ensue
        app = ensue.App()
        if os.getenv("NOISY"):
            warnings.warn("on import")
            logging.getLogger("shop").warning("early")

        @app.task
        def grumble():
            warnings.warn("in a job")
            logging.warning("here", stack_info=True)
    """)
    shop.grumble.enqueue()
    options = "--burst", "--log-format", "json", "--log-level", "warning"
    output = project.run("worker", *options, env={"NOISY": "1"}).stderr

    *_, imported, early, warned, logged = map(json.loads, output.splitlines())
    assert "UserWarning: on import" in imported["message"]
    assert early["message"] == "early"
    assert "UserWarning: in a job" in warned["message"]
    assert warned["job"] == "grumble"
    assert "in grumble" in logged["stack"]
