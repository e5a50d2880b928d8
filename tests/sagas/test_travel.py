"""examples/travel runs, and does what it says."""

import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "travel" / "demo.py"


def test_the_hotel_is_cancelled_when_the_flight_fails_or_times_out(url, app, tmp_path):
    result = subprocess.run(
        [sys.executable, DEMO, url], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert [line.strip() for line in result.stdout.splitlines() if "holds:" in line] == [
        "T-1 is finished, and holds: hotel, flight, car",
        "T-2 is aborted, and holds: nothing",
        "T-3 is running, and holds: hotel, flight",
        "T-3 is aborted, and holds: nothing",
    ]
    assert app.sagas.get("Trip", "T-3").reason == "The airline did not answer"
