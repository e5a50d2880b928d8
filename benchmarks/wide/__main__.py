"""Time every public operation through each interface, with small and large payloads."""

import argparse
import sys
from contextlib import ExitStack
from time import perf_counter

from benchmarks.__main__ import database, start_server
from benchmarks.methods import in_fresh_process
from tests.support.databases import BACKENDS
from tests.support.servers import SERVERS

from .coverage import untimed
from .interfaces import INTERFACES
from .operations import OPERATIONS
from .report import SIZES, Cell, print_report
from .timing import cells, measure


def main():
    options = parse_options()
    interfaces = [name for name in INTERFACES if name in (options.interface or INTERFACES)]
    if missing := untimed(OPERATIONS):
        sys.exit(f"Time these in operations.py, or excuse them in coverage.py: {' '.join(missing)}")
    if not cells(options.match, interfaces):
        sys.exit("No operation matches these options.")
    figures = {}
    for backend in dict.fromkeys(options.database or BACKENDS):
        with ExitStack() as stack:
            server = start_server(backend, stack) if backend in SERVERS else None
            for label, size in SIZES.items():
                began = perf_counter()
                with database(server) as url:
                    found = in_fresh_process(measure, url, size, options.match, interfaces)
                figures |= {Cell(*key, backend, label): ms for key, ms in found.items()}
                print(f"{backend}, {label}: {perf_counter() - began:.0f} s", file=sys.stderr)
    print_report(figures, interfaces)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--database", choices=BACKENDS, action="append", help="may be repeated")
    parser.add_argument("--interface", choices=INTERFACES, action="append", help="may be repeated")
    parser.add_argument("--match", default="", help="only operations whose name contains this text")
    return parser.parse_args()


if __name__ == "__main__":
    main()
