"""Human votes on film reviews and on language models, and knee X-rays with a grade."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from unbraid.data.benchmarks.decoding import Arrays, cached, decode_files, square
from unbraid.data.benchmarks.sets import FactorSet
from unbraid.data.benchmarks.sources import Source, locate

if TYPE_CHECKING:
    import pandas as pd

    from unbraid.data.votes.comparisons import Comparisons

REVIEWS = Source(
    "The film reviews",
    "reviews",
    origin="the data of Carlson and Montgomery 2017 (a folder with texts.csv, votes.csv and stars.csv)",
)
LLMFAO = Source("LLMFAO", "llmfao.csv", origin="the crowd comparisons of Ustalov 2023")
KNEES = Source(
    "The knee X-rays", "knee_kl.zip", ("knee_kl",), origin="Chen et al. 2019 (SPLIT/GRADE/PATIENT{L,R}.png)"
)


class Reviews(NamedTuple):
    """`texts` and their writers' own `stars` by id, and `votes` on which of two is more positive."""

    texts: pd.Series
    votes: pd.DataFrame
    stars: pd.Series


def reviews() -> Reviews:
    """Film reviews with crowd workers' votes (Carlson and Montgomery 2017). The stars are never a feature."""
    import pandas as pd

    folder = locate(REVIEWS)
    texts, stars = (
        pd.read_csv(folder / f"{name}.csv", index_col=0).iloc[:, 0] for name in ("texts", "stars")
    )
    return Reviews(texts, pd.read_csv(folder / "votes.csv"), stars)


def llmfao() -> Comparisons:
    """Crowd workers' votes between language models, with ties and sides (Ustalov 2023)."""
    from unbraid.data.votes.reader import read_comparisons

    return read_comparisons(locate(LLMFAO), left="left", right="right", outcome="winner", annotator="worker")


def knees(size: int = 64) -> dict[str, FactorSet]:
    """Knee X-rays of the Osteoarthritis Initiative (Chen et al. 2019), as "train", "val" and "test".

    `t` is the severity grade from 0 to 4, and `group` the patient.
    """
    arrays = cached(_knees, locate(KNEES), size)
    whole = FactorSet(arrays["x"], arrays["t"], arrays["group"])
    return {name: whole.take(arrays["split"] == name) for name in ("train", "val", "test")}


def _knees(path: Path, size: int) -> Arrays:
    pattern = r"(?P<split>train|val|test)/(?P<t>\d)/(?P<group>\d+)[LR]\.png"
    files = decode_files(path, pattern, lambda content: square(content, size, "L"))
    arrays = {key: np.array([name[key] for name, _ in files]) for key in ("split", "t", "group")}
    return arrays | {"x": np.stack([image for _, image in files]), "t": arrays["t"].astype(int)}
