"""Users' code type-checks: each checker reports the lines of usage.py marked wrong, and no more."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

USAGE = Path(__file__).with_name("usage.py")


def run(folder, *command):
    result = subprocess.run(
        [sys.executable, "-m", *command, USAGE.name], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 1, result.stdout + result.stderr
    return result.stdout


def mypy(folder):
    report = run(folder, "mypy", "--strict", "--cache-dir", "/dev/null")
    return {
        int(line): why for line, why in re.findall(r"^usage.py:(\d+): error: (.*)", report, re.M)
    }


def pyright(folder):
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    report = json.loads(run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))
    return {
        each["range"]["start"]["line"] + 1: each["message"]
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    }


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_exactly_the_wrong_lines_are_reported(checker, tmp_path):
    shutil.copy(USAGE, tmp_path)  # away from this project's own settings
    lines = dict(enumerate(USAGE.read_text().splitlines(), 1))
    wrong = {number for number, line in lines.items() if line.endswith("# wrong")}

    errors = checker(tmp_path)

    faults = [f"{n}: {lines[n].strip()}: {errors.get(n, 'let through')}" for n in wrong ^ {*errors}]
    assert not faults, "\n".join(faults)
