import os

# The suite runs in two processes, and so do the programs that it starts.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNBRAID_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _short_trajectories():
    """Many tests have votes without noise, on which NUTS would take its longest paths."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unbraid.inference.ranking.nuts.sampler._MOST_DEPTH", 5)
        yield


def pytest_itemcollected(item):
    if item.path.parent.name == "experiments":
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


class Toy:
    """60 items with a true score `t`, as images and as features, with votes, classes and domains."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.t = random.uniform(size=60)
        self.images = (0.8 * self.t[:, None, None] + 0.2 * random.random((60, 8, 8))).astype(np.float32)
        self.features = 100 * (np.outer(self.t, [1, -1, 0]) + 0.03 * random.normal(size=(60, 3)))
        first = random.integers(60, size=600)
        pairs = np.column_stack([first, (first + random.integers(1, 60, size=600)) % 60])
        self.pairs = np.where((np.diff(self.t[pairs]) < 0), pairs, pairs[:, ::-1])
        self.annotator = random.choice(
            ["careful", "careful too", "careless", "reversed"], 600, p=[0.4, 0.3, 0.15, 0.15]
        )
        rate = pd.Series(self.annotator).map({"careless": 0.5, "reversed": 0.95}).fillna(0.03)
        self.flipped = random.random(600) < rate.to_numpy()
        winner, loser = np.where(self.flipped[:, None], self.pairs[:, ::-1], self.pairs).T
        self.votes = pd.DataFrame({"annotator": self.annotator, "winner": winner, "loser": loser})
        self.y = np.digitize(self.t, [1 / 3, 2 / 3])
        self.some_y = np.where(np.arange(60) % 3 == 0, -1, self.y)
        self.domains = np.array(["north", "south"])[np.arange(60) % 2]

    def sided_votes(self):
        """The votes with a left and a right item. Close pairs are ties."""
        winner, loser = self.votes["winner"], self.votes["loser"]
        turned, tie = np.arange(600) % 2 == 0, np.abs(self.t[winner] - self.t[loser]) < 0.05
        sides = {"left": np.where(turned, loser, winner), "right": np.where(turned, winner, loser)}
        outcome = np.where(tie, "tie", np.where(turned, "right", "left"))
        return pd.DataFrame({"annotator": self.annotator, **sides, "winner": outcome})


@pytest.fixture(scope="session")
def toy():
    return Toy()


@pytest.fixture(scope="session")
def rovae():
    """Makes a quick, seeded, silent ROVAE."""
    import unbraid

    quick = {"max_steps": 3, "random_state": 0, "progress": False, "device": "cpu"}
    return lambda **params: unbraid.ROVAE(**quick | params)


@pytest.fixture(scope="session")
def diva():
    import unbraid

    quick = {"max_steps": 3, "batch_size": 20, "random_state": 0, "progress": False, "device": "cpu"}
    return lambda **params: unbraid.DIVA(**quick | params)
