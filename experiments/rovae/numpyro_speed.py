"""The library's NUTS beside NumPyro's, on one density."""

import math
import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from unbraid.experiments.protocol import Bench, Experiment, Measures, Run, library
from unbraid.experiments.rovae.stories import HeavyTailed
from unbraid.experiments.tables import by_measure, markdown
from unbraid.inference.ranking.nuts.sampler import convergence
from unbraid.rovae.estimator import ROVAE

_ANNOTATORS = 20
_CHAINS = 2
_DRAWS = 300

Draws = dict[str, np.ndarray]


def simulate(items: int, count: int, seed: int) -> pd.DataFrame:
    """Simulated votes of 16 careful annotators, three careless ones and a reversed one."""
    random = np.random.default_rng(seed)
    u = random.standard_t(4, items)
    left = np.arange(count) % items
    right = (left + random.integers(1, items, count)) % items
    who = np.r_[np.arange(_ANNOTATORS), random.integers(_ANNOTATORS, size=count - _ANNOTATORS)]
    home = random.integers(-1, 2, count).astype(float)
    reliability = np.r_[random.beta(18, 2, _ANNOTATORS - 4), 0.5, 0.5, 0.5, 0.1]
    looks_better = random.random(count) < special.expit(3 * (u[left] - u[right] + 0.3 * home))
    faithful = random.random(count) < reliability[who]
    winner = np.where(looks_better == faithful, "left", "right")
    return pd.DataFrame({"left": left, "right": right, "annotator": who, "winner": winner, "home": home})


def fit(votes: pd.DataFrame, **arguments: object) -> ROVAE:
    """The changed story under the mixture."""
    ranker = ROVAE(trust="mixture", model=HeavyTailed).set_params(**arguments)
    return ranker.fit(None, votes.drop(columns="home"), vote_extra={"home": votes["home"].to_numpy()})


def in_numpyro(votes: pd.DataFrame) -> Callable[[], None]:
    """The density that `fit` samples, as a NumPyro model with each vote's switch summed out by hand."""
    numpyro = library("numpyro")
    jax = library("jax")
    jnp = jax.numpy
    dist = numpyro.distributions
    left, right, who, home = (votes[name].to_numpy() for name in ("left", "right", "annotator", "home"))
    left_won = (votes["winner"] == "left").to_numpy()

    def model() -> None:
        mode = jax.nn.sigmoid(numpyro.sample("logit_crowd_mode", dist.Normal(2.5)))
        concentration = jnp.exp(numpyro.sample("log_crowd_concentration", dist.Normal(2.0)))
        stray = numpyro.sample("logit_stray_share", dist.Normal(-3.0))
        sharpness = jnp.exp(numpyro.sample("log_sharpness", dist.Normal(math.log(3), 1.5)))
        advantage = numpyro.sample("advantage", dist.Normal())
        with numpyro.plate("items", int(left.max()) + 1):
            u = numpyro.sample("u", dist.StudentT(4.0))
        with numpyro.plate("annotators", _ANNOTATORS):
            counts = 1 + concentration * jnp.array([[mode, 0], [1 - mode, 0]])
            crowd = dist.MixtureSameFamily(dist.Categorical(logits=jnp.array([0, stray])), dist.Beta(*counts))
            lean = 2 * numpyro.sample("reliability", crowd)[who] - 1
            guess_left = numpyro.sample("guess_left", dist.Beta(1.0, 1.0))[who]
        seen = jax.nn.sigmoid(sharpness * jnp.sign(lean) * (u[left] - u[right] + advantage * home))
        chance = jnp.abs(lean) * seen + (1 - jnp.abs(lean)) * guess_left
        numpyro.factor("vote", jnp.log(jnp.where(left_won, chance, 1 - chance)).sum())

    return model


def _by_unbraid(bench: Bench, votes: pd.DataFrame, draws: int, seed: int) -> Draws:
    return fit(votes, **bench.estimator_arguments(seed, chains=_CHAINS, draws=draws)).posterior_.draws


def _by_numpyro(bench: Bench, votes: pd.DataFrame, draws: int, seed: int) -> Draws:
    infer = library("numpyro.infer")
    kernel = infer.NUTS(in_numpyro(votes), max_tree_depth=8, init_strategy=infer.init_to_median)
    lengths = {"num_warmup": draws // 2, "num_samples": draws, "num_chains": _CHAINS}
    chains = infer.MCMC(kernel, **lengths, chain_method="sequential", progress_bar=False)
    chains.run(library("jax").random.key(seed))
    return {name: np.array(values) for name, values in chains.get_samples(group_by_chain=True).items()}


def race(bench: Bench, method: str, seed: int) -> Measures:
    table = simulate(500, 13_000, seed)
    with warnings.catch_warnings(action="ignore"):
        if method == "NumPyro":  # so that neither time includes imports
            library("numpyro.infer")
            library("jax").numpy.zeros(1)
        else:
            _by_unbraid(bench, simulate(4, 40, seed), 4, seed)
        sample = _by_numpyro if method == "NumPyro" else _by_unbraid
        start = time.process_time()
        found = sample(bench, table, bench.step_limit or _DRAWS, seed)
        seconds = time.process_time() - start
    of_scores = np.median(convergence(found["u"][..., 0::2] - found["u"][..., 1::2])[1])
    shared = [found[name].reshape(*found["u"].shape[:2], -1) for name in ("log_sharpness", "advantage")]
    sharpness, advantage = convergence(np.concatenate(shared, -1))[1]
    return {
        "seconds": seconds,
        "scores": float(of_scores / seconds),
        "sharpness": float(sharpness / seconds),
        "advantage": float(advantage / seconds),
    }


_COLUMNS = {"seconds": "Seconds", "scores": "Scores", "sharpness": "Sharpness", "advantage": "Coefficient"}

NUMPYRO = Experiment(
    "numpyro",
    "Effective draws per second, beside NumPyro",
    "Both sample the same density: 500 items with a Student-t prior, a coefficient, and the mixture for "
    "13,000 simulated votes of 20 annotators, of whom three are careless and one is reversed. Each runs two "
    "chains of 300 draws after 150 to tune, with a tree depth of at most 8. Seconds are processor time for "
    "the whole `fit`. NumPyro's include compiling, which longer chains would spread. The other columns are "
    "effective draws per second, for the scores as the median over differences of two.",
    lambda budget, seeds: [
        Run(race, {"method": method, "seed": seed}, 15_000, 0.002)
        for method in ("unbraid", "NumPyro")
        for seed in seeds
    ],
    lambda results: markdown(by_measure(results, "method", _COLUMNS, 1)),
    seeds={"quick": 1},
)
