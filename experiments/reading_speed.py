"""The time that reading many votes, or many columns of features, takes beside `pandas.read_csv`."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data import Preprocessor, read_comparisons, read_items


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


def _compare(pandas: Callable[[], object], ours: Callable[[], object], repeats: int) -> dict[str, float]:
    """Median CPU seconds of both readers, taken in turns after one to warm up, and their ratio's spread."""
    baseline, seconds = np.array([[_cpu_seconds(pandas), _cpu_seconds(ours)] for _ in range(repeats + 1)])[
        1:
    ].T
    ratios = seconds / baseline
    medians = {"pandas_seconds": np.median(baseline), "unbraid_seconds": np.median(seconds)}
    return medians | {"ratio": np.median(ratios), "ratio_min": ratios.min(), "ratio_max": ratios.max()}


def run(votes: int = 1_000_000, items: int = 10_000, repeats: int = 5) -> pd.DataFrame:
    """By layout: `read_comparisons` against `pandas.read_csv(dtype=str)`."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "votes.csv"
        for layout, table in _tables(votes, items).items():
            table.to_csv(path, index=False)
            times = _compare(partial(pd.read_csv, path, dtype=str), partial(read_comparisons, path), repeats)
            rows.append({"layout": layout, "votes": votes, **times})
    return pd.DataFrame(rows)


def run_wide(widths: tuple[int, ...] = (5_000, 10_000, 20_000), repeats: int = 3) -> pd.DataFrame:
    """By width: 300 rows of features, from the file to scaled numbers, against `pandas.read_csv`."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "features.csv"

        def read() -> object:
            items = read_items(path)
            return Preprocessor.fit(items).transform(items)

        for width in widths:
            values = np.random.default_rng(0).normal(size=(300, width)).round(6)
            pd.DataFrame(values).add_prefix("gene").to_csv(path, index_label="id")
            rows.append({"columns": width, **_compare(partial(pd.read_csv, path), read, repeats)})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    for measure in (run, run_wide):
        print(measure().round(2).to_string(index=False))
