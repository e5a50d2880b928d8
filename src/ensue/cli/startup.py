"""Starting and ending a process quickly."""

import gc
import importlib
import sys


def preload(module: str) -> None:
    """Imports it out of the collector's sight: a library is never garbage, and is slow to scan."""
    if module in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()
