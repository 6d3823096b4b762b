"""Whether changed stories get posteriors that cover, and how fast."""

import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from scipy import special
from torch import Tensor

from unbraid import models
from unbraid.analysis.metrics import pair_error
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae import recipes
from unbraid.experiments.tables import by_measure, markdown
from unbraid.inference.ranking.diagnostics import ConvergenceWarning
from unbraid.inference.ranking.nuts.sampler import convergence
from unbraid.rovae.estimator import ROVAE
from unbraid.saving.storage import Json

_ITEMS = 40
_VOTES = 600
_ANNOTATORS = 10
_NEW_ITEMS = 100
_KNOWN = 4  # scores

RECIPES: dict[str, dict[str, Json]] = {
    "groups": {"model": recipes.Grouped},
    "coefficient": {"model": recipes.HomeAdvantage},
    "drift": {"model": recipes.Drifting},
    "tastes": {"model": recipes.Tastes},
    "w by annotator": {"parts": {"trust": recipes.own_w}},
    "response time": {"parts": {"trust": recipes.by_time}},
    "teams": {"model": recipes.Teams},
    "known scores": {"model": recipes.Anchored},
    "bimodal": {"parts": {"prior_u": recipes.two_kinds}},
}


@dataclass
class Simulation:
    """A draw from a recipe's prior: the true `u` and other `latents`, and what `fit` gets."""

    u: np.ndarray
    votes: pd.DataFrame
    latents: dict[str, np.ndarray] = field(default_factory=dict)
    extra: dict[str, np.ndarray] | None = None
    vote_extra: dict[str, np.ndarray] | None = None
    x: np.ndarray | None = None
    """Has further rows, of items without votes."""

    @property
    def columns(self) -> dict[str, Json]:
        """The further columns, as keywords of `fit`."""
        return {"extra": self.extra, "vote_extra": self.vote_extra}


def simulate(recipe: str, seed: int, items: int = _ITEMS, count: int = _VOTES) -> Simulation:
    """Simulated votes on random pairs. It is written in NumPy, and shares no code with the story."""
    random = np.random.default_rng(seed)
    left = np.arange(count) % items
    right = (left + random.integers(1, items, count)) % items
    who = np.r_[np.arange(_ANNOTATORS), random.integers(_ANNOTATORS, size=count - _ANNOTATORS)]
    found = Simulation(random.normal(size=items), pd.DataFrame({"left": left, "right": right}))
    shift = np.zeros(count)
    sharpness = np.ones(count)
    if recipe == "groups":
        group = np.arange(items) % 8
        found.latents["group_mean"] = random.normal(size=8)
        found.u = found.latents["group_mean"][group] + random.lognormal(-0.5, 0.3) * found.u
        found.extra = {"group": group}
    elif recipe == "coefficient":
        found.latents["advantage"] = np.array(random.normal())
        home = random.integers(-1, 2, count).astype(float)
        found.vote_extra = {"home": home}
        shift = found.latents["advantage"] * home
    elif recipe == "drift":
        found.latents["steps"] = random.normal(0, 0.4, (items, 3))
        path = np.pad(found.latents["steps"], ((0, 0), (1, 0))).cumsum(1)
        season = random.integers(4, size=count)
        found.vote_extra = {"season": season}
        shift = path[left, season] - path[right, season]
    elif recipe == "tastes":
        found.latents["taste"] = random.normal(size=_ANNOTATORS)
        spice = random.normal(size=items)
        found.extra = {"spice": spice}
        found.votes["annotator"] = who
        shift = found.latents["taste"][who] * (spice[left] - spice[right])
    elif recipe == "w by annotator":
        found.latents["mu_w"] = random.lognormal(0, 0.3, _ANNOTATORS)
        found.votes["annotator"] = who
        sharpness = random.normal(found.latents["mu_w"][who], 0.3) ** 2
    elif recipe == "response time":
        found.latents["power"] = np.array(random.normal(0, 0.5))
        seconds = random.lognormal(np.log(4), 1.0, count)
        found.vote_extra = {"seconds": seconds}
        sharpness = (seconds / 4) ** found.latents["power"]
    elif recipe == "teams":
        players = random.permuted(np.tile(np.arange(items), (count, 1)), axis=1)[:, :4].T
        left, right = players[:2]
        names = np.char.add("player ", players.astype(str))
        found.votes = pd.DataFrame({"left": names[0], "right": names[1]})
        found.vote_extra = {"left_mate": names[2], "right_mate": names[3]}
        shift = found.u[players[2]] - found.u[players[3]]
    elif recipe == "known scores":
        found.latents["per_mark"] = np.array(random.lognormal(-2.0, 0.5))
        found.u = 50 + 10 * found.u
        found.extra = {"known": np.where(np.arange(items) < _KNOWN, found.u, np.nan)}
        sharpness *= found.latents["per_mark"]
    elif recipe == "bimodal":
        found.u = random.normal(random.choice([-1.5, 1.5], items + _NEW_ITEMS), 0.5)
        found.x = np.outer(found.u, random.normal(0, 0.4, 5)) + random.normal(size=(len(found.u), 5))
    left_won = random.random(count) < special.expit(sharpness * (found.u[left] - found.u[right] + shift))
    found.votes["winner"] = np.where(left_won, "left", "right")
    return found


def fit(recipe: str, found: Simulation, **arguments: Json) -> ROVAE:
    """The recipe, fitted to its simulation."""
    x = None if found.x is None else found.x[:-_NEW_ITEMS]
    return ROVAE(trust="none", **RECIPES[recipe], **arguments).fit(x, found.votes, **found.columns)


def _covered(table: pd.DataFrame, truth: np.ndarray) -> float:
    return float(((table["low"] <= truth) & (truth <= table["high"])).mean())


def recipe_fit(bench: Bench, recipe: str, seed: int) -> Measures:
    found = simulate(recipe, seed)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ranker = fit(recipe, found, **bench.estimator_arguments(seed, **bench.chain_limit))
    table = ranker.scores()
    u = found.u + table["score"].mean() - found.u[:_ITEMS].mean()  # scores leave out the common level
    judged = slice(_ITEMS)
    if recipe == "known scores":  # these settle the level
        u = found.u
        judged = slice(_KNOWN, _ITEMS)
    table = table.iloc[judged]
    measures: Measures = {
        "coverage": _covered(table, u[judged]),
        "pair_error": pair_error(table["score"], table["std"], u[judged]),
        "warned": any(issubclass(each.category, ConvergenceWarning) for each in caught),
    }
    for name, truth in found.latents.items():
        low, high = np.quantile(ranker.posterior_.flat(name), [0.05, 0.95], axis=0)
        measures["own"] = np.mean((low <= truth) & (truth <= high))
    if found.x is not None:
        measures["own"] = _covered(ranker.scores(found.x[_ITEMS:]), u[_ITEMS:])
    return measures


_COVERAGE = {"coverage": "Scores", "own": "The story's own", "pair_error": "Pair error", "warned": "Warned"}

STORIES = Experiment(
    "stories",
    "Coverage for the recipes of changed stories",
    "Each run draws 40 items and 600 simulated votes from a [recipe's](stories.md) own prior. The story's "
    "own is the latent that it adds, or for the bimodal prior the scores of 100 new items. The last column "
    "is the share of fits that warned about their chains.",
    lambda budget, seeds: [
        Run(recipe_fit, {"recipe": recipe, "seed": seed}, 10_000, 0.0008)
        for seed in seeds
        for recipe in RECIPES
    ],
    lambda results: markdown(by_measure(results.astype({"warned": float}), "recipe", _COVERAGE)),
    seeds={"quick": 20},
)


class HeavyTailed(models.ROVAEModel):
    """Heavy-tailed scores, and a coefficient on a column of the votes."""

    def __init__(self, *args: Json) -> None:
        super().__init__(*args)
        self.prior_u = lambda: dist.StudentT(4.0)

    def margin(self, z: dict[str, Tensor], pairs: Tensor, **context: Tensor) -> Tensor:
        return super().margin(z, pairs) + pyro.sample("advantage", dist.Normal(0.0, 1.0)) * context["home"]


def speed_fit(bench: Bench, trust: str, items: int, votes: int, seed: int) -> Measures:
    random = np.random.default_rng(seed)
    found = simulate("coefficient", seed, items, votes)
    table = found.votes.assign(annotator=random.integers(20, size=votes))
    flipped = random.random(votes) < 0.1
    table.loc[flipped, "winner"] = np.where(table.loc[flipped, "winner"] == "left", "right", "left")
    arguments = bench.estimator_arguments(seed, trust=trust, model=HeavyTailed, **bench.chain_limit)
    with warnings.catch_warnings(action="ignore"):  # so that the time includes no imports
        ROVAE(**arguments).set_params(chains=1, draws=4).fit(None, [[0, 1]], vote_extra={"home": [1.0]})
    start = time.process_time()
    ranker = ROVAE(**arguments).fit(None, table, **found.columns)
    seconds = time.process_time() - start
    u = ranker.posterior_.draws["u"]
    size = float(np.median(convergence(u[..., 0::2] - u[..., 1::2])[1]))
    return {"seconds": seconds, "effective": size}


SPEED = Experiment(
    "story-speed",
    "How fast NUTS fits a changed story",
    "The story has a Student-t prior and a coefficient on a column of the simulated votes, which come from "
    "20 annotators. Seconds are processor time for a default `fit` on one thread. The effective size is the "
    "median over differences of two scores.",
    lambda budget, seeds: [
        Run(speed_fit, {"trust": trust, "items": items, "votes": votes, "seed": seed}, 15_000, 0.002)
        for items, votes in ((100, 2000), (500, 13_000))
        for trust in ("none", "mixture", "gaussian")
        for seed in seeds
    ],
    lambda results: markdown(
        by_measure(
            results, ["items", "votes", "trust"], {"seconds": "Seconds", "effective": "Effective size"}, 0
        )
    ),
    seeds={"quick": 1},
)
