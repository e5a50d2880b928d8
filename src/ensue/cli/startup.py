"""Starting a process quickly."""

import gc
import importlib
import sys


def preload(module: str) -> None:
    """Imports it with the garbage collector off, and exempts what it made from later collections.

    A library's objects live as long as the process, so scanning them only slows its start and exit.
    """
    if module in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()
