"""Starting the processes of workers and producers."""

import ctypes
import importlib
import multiprocessing
import os
from threading import Thread

from support.forked import FORKS  # so that a restart takes milliseconds

PRODUCERS = 2


class Desk(ctypes.Structure):
    """What the runner and the producers share. It has no lock for a killed process to keep."""

    _fields_ = (
        ("wanted", ctypes.c_long),  # jobs, so far
        ("bulk", ctypes.c_long),  # items in a large parcel
        ("made", ctypes.c_long * PRODUCERS),
        ("turns", ctypes.c_long * PRODUCERS),
        ("holds", ctypes.c_double * PRODUCERS),  # seconds to keep the next transaction open
    )


class Actor:
    """A process that runs `main` of the module `role`, and can be started again."""

    def __init__(self, role, url, log, version, arguments):
        self.role, self.url, self.log = role, url, log
        self.version, self.arguments = version, arguments
        self.start()

    def start(self):
        arguments = self.role, self.url, self.log, self.version, self.arguments
        self.process = FORKS.Process(target=_act, args=arguments, daemon=True)
        self.process.start()

    def kill(self):
        self.process.kill()
        self.process.join()


def _act(role, url, log, version, arguments):
    Thread(target=_leave_with_parent, daemon=True).start()
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    os.environ.update(ENSUE_DATABASE_URL=url, CHAOS_VERSION=str(version))
    importlib.import_module(f"{__package__}.{role}").main(*arguments)


def _leave_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)
