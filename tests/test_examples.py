"""The examples run, and do what they say."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from sqlalchemy import text

from ensue import App
from support.waiting import wait_until

DEMO = Path(__file__).parents[1] / "examples" / "shop" / "demo.py"


def run_demo(directory, *arguments, **variables):
    result = subprocess.run(
        [sys.executable, DEMO, *arguments],
        cwd=directory,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


@contextmanager
def demo_on_a_terminal(directory):
    """Gives the process, and a function that returns all that its screen has shown."""
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def read_screen():
        with suppress(BlockingIOError):
            while more := os.read(screen, 65536):
                shown.extend(more)
        return shown.decode(errors="replace")

    with subprocess.Popen(
        [sys.executable, DEMO],
        cwd=directory,
        env={**os.environ, "TMPDIR": str(directory), "ENSUE_DASHBOARD_TOKEN": ""},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    ) as demo:
        try:
            yield demo, read_screen
        finally:
            demo.kill()
            print(read_screen())  # pytest shows it on failure
            os.close(terminal)
            os.close(screen)


def test_the_shop_survives_its_mail_server(url, app, engine, tmp_path):
    story = run_demo(tmp_path, url)

    jobs = [job for job in app.jobs.list() if job.name != "Revenue"]
    assert {job.name: (job.state, job.attempts) for job in jobs} == {
        "Shipment.create": ("succeeded", 1),
        "call_courier": ("succeeded", 1),
        "ship": ("succeeded", 1),
        "take_from_stock": ("succeeded", 1),
        "send_receipt": ("succeeded", 5),
        "alert_staff": ("succeeded", 1),
    }
    (receipt,) = app.jobs.list(name="send_receipt")
    kinds = [line.kind for line in app.jobs.log(receipt.id)]
    assert kinds.count("failed") == 4
    assert kinds.index("dead") < kinds.index("retried") < kinds.index("completed")
    assert [e.data["order_id"] for e in app.events.list(type="PaymentConfirmed")] == ["A-2"]
    assert [e.stream for e in app.events.list(type="ShipmentCreated")] == ["Shipment:A-2"]
    with engine.connect() as connection:
        assert connection.scalars(text("SELECT id FROM orders")).all() == ["A-2"]
        assert connection.scalar(text("SELECT cents FROM revenue")) == 2400
        assert connection.scalar(text("SELECT units FROM stock")) == 9
    assert story.index("receipts: 0") < story.index("dead letter") < story.index("receipts: 1")


def test_the_shops_committed_map_is_current():
    command = [sys.executable, "-m", "ensue", "--app", "shop", "map", "--check", "flow.md"]
    result = subprocess.run(command, cwd=DEMO.parent, capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_demo_keeps_to_a_temporary_database(tmp_path):
    story = run_demo(tmp_path, ENSUE_DATABASE_URL=f"sqlite:///{tmp_path}/real.db")

    assert "receipts: 1" in story
    assert not list(tmp_path.iterdir())


def test_on_a_terminal_the_demo_trades_behind_the_dashboard_until_interrupted(tmp_path):
    with demo_on_a_terminal(tmp_path) as (demo, screen):
        url = wait_until(lambda: re.search(r"(http://127\.0\.0\.1:\S+)\s", screen()), 60)[1]
        assert "receipts: 1" in screen()
        browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        browser.addheaders = [("Accept", "text/html")]
        with browser.open(url, timeout=60) as page:
            assert (page.status, page.headers.get_content_type()) == (200, "text/html")
        banner = screen()

        (database,) = tmp_path.glob("*/shop.db")
        with closing(App(f"sqlite:///{database}")) as shop:
            packed = shop.jobs.count(name="pack", state="succeeded")
            wait_until(lambda: shop.jobs.count(name="pack", state="succeeded") > packed + 3)
            wait_until(lambda: shop.jobs.count(name="settle_payment", state="dead"))

        demo.send_signal(signal.SIGINT)
        assert demo.wait(timeout=60) == 0
        assert screen().strip() == banner.strip()  # nothing has pushed the URL out of sight
    assert not list(tmp_path.iterdir())
