"""Draw Ensue's lead over each outside peer, from figures that --save has kept."""

import argparse
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .results import load

AHEAD, BEHIND = "#2b7bba", "#e07b1a"
DATABASES = {"sqlite": ", SQLite", "postgresql": ", PostgreSQL", "mysql": ", MariaDB"}
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
STYLE = {
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "ensue",  # The same figures give the same file.
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 8,
}


@matplotlib.rc_context(STYLE)
def draw(results, path):
    rows = [row for row in results.values() if row["lead"]]
    if not rows:
        sys.exit("There is nothing to chart: no row has an outside peer.")
    leads = [row["lead"]["times"] for row in rows]
    targets = [row["lead"]["target"] for row in rows]
    longest = max(1, *leads, *filter(None, targets))
    places = range(len(rows))

    figure = Figure((9, 0.9 + 0.19 * len(rows)), facecolor="white", layout="constrained")
    axes = figure.subplots()
    axes.barh(places, leads, 0.7, color=[AHEAD if lead >= 1 else BEHIND for lead in leads])
    axes.axvline(1, color="black", linewidth=0.8)
    (marks,) = axes.plot(targets, places, "D", color="black", markersize=4, label="Target")
    values = axes.secondary_yaxis("right")
    values.set_ticks(places, [f"{lead:.{2 if lead < 2 else 1}f}x" for lead in leads])
    values.tick_params(right=False)
    values.spines["right"].set_visible(False)

    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
    axes.set_yticks(places, map(_label, rows))
    axes.set(xlim=(min(0.5, 0.8 * min(leads)), 1.1 * longest), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Ensue's speed over the peer's (log scale)")
    axes.minorticks_off()
    axes.grid(axis="y", color="#e4e4e4", linewidth=0.5)
    axes.set_axisbelow(True)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    keys = [
        Patch(color=AHEAD, label="Ensue is faster"),
        Patch(color=BEHIND, label="Peer is faster"),
    ]
    figure.legend(handles=[*keys, marks], loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _label(row):
    return f"{row['title']}{DATABASES.get(row['database'], '')} vs {row['peer']}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("saved", type=Path, help="the JSON file")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    if not options.saved.is_file():
        parser.error(f"no file {options.saved}")
    draw(load(options.saved), options.chart)
