"""Measure the chosen suites and print each figure beside its peer's and its target."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

from tests.support.databases import BACKENDS, fresh_database
from tests.support.servers import SERVERS

from . import results, suites
from .report import NO_DATABASE, print_table

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def main():
    options = parse_options()
    rows = chosen_rows(options)
    if not rows:
        sys.exit("No row matches these options.")
    measurements = dict.fromkeys(side for row in rows for side in (row.ours, row.peer) if side)
    runs = options.runs or (1 if options.quick else 3)
    scale = 0.1 if options.quick else 1
    samples = defaultdict(list)
    with ExitStack() as stack:
        servers = {
            backend: start_server(backend, stack)
            for backend in SERVERS.keys() & {each.backend for each in measurements}
        }

        @cache
        def seeded(seed, backend):
            url = stack.enter_context(database(servers.get(backend)))
            stack.enter_context(seed(url, scale) or nullcontext())
            return url

        def database_for(each):
            """A fresh one, unless the contender has a `seed`. That is kept for every run, and so
            is any connection that the seed returns.
            """
            if seed := getattr(each.contender, "seed", None):
                return nullcontext(seeded(seed, each.backend))
            return database(servers.get(each.backend))

        # Interleaved, so that a noisy minute touches only one run of each figure.
        for run in range(1, runs + 1):
            for each in measurements:
                with database_for(each) as url:
                    value = each.method(each.contender, url, scale)
                samples[each].append(value)
                print(f"{run}/{runs} {each}: {each.show(value)}", file=sys.stderr)
    figures = {each: median(values) for each, values in samples.items()}
    print_table(rows, figures)
    print(f"Median of {runs}." + " Quick figures are mostly start-up." * options.quick)
    found = results.results_of(rows, figures)
    if options.save:
        found = results.save(options.save, found)
    if options.chart:
        from .chart import draw  # Here, or every measured process would import matplotlib.

        draw(found, options.chart)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--database", choices=BACKENDS, action="append", help="may be repeated")
    parser.add_argument("--match", default="", help="only rows whose title contains this text")
    parser.add_argument("--alone", action="store_true", help="leave out what rows compare with")
    parser.add_argument("--runs", type=int, help="default: 3")
    parser.add_argument("--quick", action="store_true", help="one run, at a tenth of the size")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="merge the medians into this JSON"
    )
    parser.add_argument(
        "--chart",
        type=Path,
        metavar="FILE",
        help="draw the ratios to outside peers as SVG, with all that --save holds; "
        "python -m benchmarks.chart does so without measuring",
    )
    options = parser.parse_args()
    for path in filter(None, (options.save, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"no folder {path.parent}")
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}: choose from {', '.join(SUITES)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def chosen_rows(options):
    return [
        replace(row, peer=None, target=None) if options.alone and row.peer else row
        for name in options.suites or SUITES
        for row in importlib.import_module(f"{suites.__name__}.{name}").ROWS
        if row.ours.backend in (options.database or (*BACKENDS, NO_DATABASE))
        and options.match in row.ours.title
    ]


def start_server(backend, stack):
    if missing := SERVERS[backend].missing_binaries():
        sys.exit(f"Install {' and '.join(missing)}, or leave {backend} out with --database.")
    return stack.enter_context(SERVERS[backend](durable=True))


@contextmanager
def database(server):
    if server:
        with fresh_database(server.url) as url:
            yield url
    else:
        with tempfile.TemporaryDirectory(prefix="ensue-bench-") as directory:
            yield f"sqlite:///{directory}/bench.db"


if __name__ == "__main__":
    main()
