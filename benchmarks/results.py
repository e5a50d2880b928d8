"""The medians of each row, as JSON that several partial runs can add to."""

import json


def results_of(rows, figures):
    """A row keeps its peer's figure, so that a ratio always comes from one run."""
    return {
        f"{row.ours} against {row.peer}" if row.peer else str(row.ours): {
            "title": row.ours.title,
            "database": row.ours.backend,
            "figure": figures[row.ours],
            "peer": row.peer and row.peer.contender.label,
            "peer_figure": row.peer and figures[row.peer],
            "target": row.target and row.target.bound,
            "lead": _lead(row, figures),
        }
        for row in rows
    }


def _lead(row, figures):
    """Over an outside peer, and the target for it, turned so that more is better."""
    if not (row.peer and getattr(row.peer.contender, "outside", False)):
        return None
    power = -1 if row.ours.method.less_is_better else 1
    ratio = figures[row.ours] / figures[row.peer]
    return {"times": ratio**power, "target": row.target and row.target.bound**power}


def load(path):
    return json.loads(path.read_text())


def save(path, results):
    """Returns all that the file now holds."""
    merged = (load(path) if path.exists() else {}) | results
    path.write_text(json.dumps(merged, indent=1) + "\n")
    return merged
