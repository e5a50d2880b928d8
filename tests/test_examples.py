"""The examples run, and do what they say."""

import os
import subprocess
import sys
from pathlib import Path

from sqlalchemy import text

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
