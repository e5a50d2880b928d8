"""Signalling processes that may exit at any moment."""

import signal
from contextlib import suppress

import psutil

from .waiting import wait_until


def is_alive(process):
    """An orphan stays a zombie for as long as init neglects it, so zombies count as dead."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def wait_for_exit(processes):
    wait_until(lambda: not any(map(is_alive, processes)))


def kill(processes):
    send(signal.SIGKILL, processes)
    wait_for_exit(processes)
