"""The project runs in processes of its own, since Django's state is global."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import Worker

PROJECT = Path(__file__).with_name("project")


class Site:
    def __init__(self, directory, url):
        self.directory, self._started = directory, []
        self.env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, (PROJECT, PROJECT.parents[2]))),
            "DJANGO_SETTINGS_MODULE": "settings",
            "SHOP_DATABASE": url,
        }

    def configure(self, **database):
        self.env["SHOP_EXTRA"] = json.dumps(database)

    def start(self, *arguments, **options):
        """Starts Python."""
        log = self.directory / f"{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                **{"cwd": self.directory, "env": self.env, "start_new_session": True},
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options},
            )
        self._started.append(Worker(process, log))
        return self._started[-1]

    def begin(self, *arguments):
        return self.start(PROJECT / "manage.py", *arguments)

    def manage(self, *arguments, code=0):
        process = self.begin(*arguments)
        assert process.wait(100) == code
        return process.output()

    def check(self, *arguments):
        return self.manage("test", "--noinput", "--pattern=check_*.py", *arguments)

    def close(self):
        for process in self._started:
            process.kill()
            print(process.output())  # pytest shows this only if the test failed


@pytest.fixture
def site(url, tmp_path):
    site = Site(tmp_path, url)
    yield site
    site.close()
