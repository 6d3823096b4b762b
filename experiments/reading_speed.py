"""The time of `read_comparisons` over that of `pandas.read_csv(dtype=str)`. The target is at most 3."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data import read_comparisons


def _tables(votes: int, items: int) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    ids = np.array([f"img_{i:06d}.png" for i in range(items)], dtype=object)
    left, right = ids[rng.integers(items, size=(2, votes))]
    annotator = np.array([f"rater{i}" for i in range(500)], dtype=object)[rng.integers(500, size=votes)]
    left_won = rng.random(votes) < 0.5
    sides = pd.DataFrame({"annotator": annotator, "left": left, "right": right})
    return {
        "winner, loser": sides.rename(columns={"left": "winner", "right": "loser"}),
        "winning side": sides.assign(winner=np.where(left_won, "left", "right")),
        "winning id": sides.assign(label=np.where(left_won, left, right)),
    }


def _cpu_seconds(read: Callable[[], object]) -> float:
    start = time.process_time()
    read()
    return time.process_time() - start


def run(votes: int = 1_000_000, items: int = 10_000, repeats: int = 5) -> pd.DataFrame:
    """By layout: median CPU seconds of both readers, taken in turns, and the spread of their ratio."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "votes.csv"
        for layout, table in _tables(votes, items).items():
            table.to_csv(path, index=False)
            readers = partial(pd.read_csv, path, dtype=str), partial(read_comparisons, path)
            seconds = np.array([[_cpu_seconds(read) for read in readers] for _ in range(repeats + 1)])
            baseline, ours = seconds[1:].T  # the first turn warms up
            rows.append(
                {
                    "layout": layout,
                    "votes": votes,
                    "pandas_seconds": np.median(baseline),
                    "unbraid_seconds": np.median(ours),
                    "ratio": np.median(ours / baseline),
                    "ratio_min": np.min(ours / baseline),
                    "ratio_max": np.max(ours / baseline),
                }
            )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(run().round(2).to_string(index=False))
