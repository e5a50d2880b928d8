"""`python -m chaos`."""

import argparse
import math
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from subprocess import PIPE, Popen

from . import runner
from .faults import deal
from .stage import staged

DATABASES = {"sqlite": "sqlite", "postgres": "postgresql", "mysql": "mysql"}
MOST_SHOWN = 10


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description="See docs/chaos.md.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="at least so many, in all")
    parser.add_argument("--faults", type=int, default=300, help="in all")
    parser.add_argument("--database", choices=DATABASES, help="by default, all three")
    parser.add_argument("--unfenced", action="store_true", help="take out fencing; it should fail")
    options = parser.parse_args()
    if options.jobs < 1 or options.faults < 0:
        parser.error("--jobs is from 1, and --faults from 0")
    if options.database:
        fenced = not options.unfenced
        return not run_on(options.database, options.seed, options.jobs, options.faults, fenced)
    return not run_on_all(options)


def run_on_all(options):
    """Side by side, since each spends much of its time waiting for leases and restarts."""
    jobs, faults = (math.ceil(total / len(DATABASES)) for total in (options.jobs, options.faults))
    command = [sys.executable, "-m", __package__, *["--unfenced"] * options.unfenced]
    command += [f"--seed={options.seed}", f"--jobs={jobs}", f"--faults={faults}"]
    print(f"Running on {', '.join(DATABASES)}. Each reports when it ends.", flush=True)
    runs = [Popen([*command, f"--database={each}"], stdout=PIPE, text=True) for each in DATABASES]
    for run in runs:
        print(run.communicate()[0], flush=True)
    return not any(run.returncode for run in runs)


def run_on(database, seed, jobs, faults, fenced):
    print(f"{database}: seed {seed}, {jobs:,} jobs, {faults:,} faults", flush=True)
    directory, started = Path(tempfile.mkdtemp(prefix="ensue-chaos-")), time.monotonic()
    with staged(DATABASES[database], directory, fenced=fenced) as stage:
        result = runner.run(stage, seed, jobs, deal(stage, seed, faults))
    struck = {name.replace("_", " "): count for name, count in sorted(result.struck.items())}
    totals = {"seconds": round(time.monotonic() - started), "violations": len(result.violations)}
    for name, figure in (result.figures | struck | totals).items():
        print(f"  {figure:>9,}  {name}", flush=True)
    shown = Counter()
    for violation in result.violations:
        shown[rule := violation.partition(":")[0]] += 1
        if shown[rule] <= MOST_SHOWN:
            print(f"  {violation}")
    if result.violations:
        print(f"  The ledgers and logs are in {directory}", flush=True)
    else:
        shutil.rmtree(directory)
    return not result.violations


if __name__ == "__main__":
    sys.exit(main())
