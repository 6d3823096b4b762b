"""Draws from a `Potential`: by nutpie's No-U-Turn sampler, or from a Gaussian fit where that is too slow."""

import warnings
from contextlib import suppress

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from tqdm.auto import tqdm

from unbraid.inference.ranking.nuts.potential import Potential

_USUAL_STEPS = 25  # gradients for one draw
_MOST_DEPTH = 8
_ADVI_STEPS = 1500


class TooSlowError(Exception):
    """The chains would take about `seconds`, which is more than they may."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"NUTS would take about {seconds / 60:.0f} minutes")


class _Counter:
    """Counts gradients and draws, to foresee how long the chains take. It never reads the clock."""

    def __init__(self, potential: Potential, bar: tqdm, draws: int, most_seconds: float) -> None:
        self.potential = potential
        self.bar = bar
        self.most_seconds = most_seconds
        self.total = draws
        self.gradients = 0
        self.draws = 0
        self.foreseen = potential.seconds * _USUAL_STEPS * draws

    def density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        self.gradients += 1
        return self.potential(position)

    def keep(self, position: np.ndarray) -> dict[str, np.ndarray]:
        self.bar.update()
        self.draws += 1
        spent = self.gradients * self.potential.seconds
        if spent > self.most_seconds / 10:  # the first draws are unlike the rest
            self.foreseen = max(self.foreseen, spent * self.total / self.draws)
        return {"position": position.astype(np.float32)}

    def check(self) -> None:
        if self.foreseen > self.most_seconds:
            raise TooSlowError(self.foreseen)


def run_chains(
    potential: Potential,
    chains: int,
    draws: int,
    seed: int,
    progress: bool = False,
    most_seconds: float = np.inf,
) -> dict[str, np.ndarray]:
    """Run the chains one after the other, each from near `potential.start`, and with half as many to tune.

    Returns:
        `(chains, draws, ...)` arrays by site, and the marks "diverging".

    Raises:
        TooSlowError: As soon as the chains look like taking more than `most_seconds`.
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ announces its next version
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

    size = len(potential.start)
    tune = max(draws // 2, 10)
    total = chains * (tune + draws)

    def start(seed: int) -> np.ndarray:
        return potential.start + np.random.default_rng(seed).normal(0, 0.1, size)

    with tqdm(total=total, disable=not progress, desc="NUTS", unit="draw") as bar:
        counter = _Counter(potential, bar, total, most_seconds)
        counter.check()
        outputs = ([np.dtype("float32")], [(size,)], ["position"])
        model = from_pyfunc(
            size, lambda: counter.density, lambda *seeds: counter.keep, *outputs, make_initial_point_fn=start
        )
        settings = {"chains": chains, "draws": draws, "tune": tune, "maxdepth": _MOST_DEPTH, "cores": 1}
        running = nutpie.sample(
            model, **settings, seed=seed % 2**32, progress_bar=False, save_warmup=False, blocking=False
        )
        try:
            trace = None
            while trace is None:
                counter.check()
                with suppress(TimeoutError):
                    trace = running.wait(timeout=0.1)
        except BaseException:  # left to itself, nutpie would hand over half a run after Ctrl-C
            running.cancel()
            raise
    positions = np.array(trace["posterior"]["position"])
    if not potential.check(positions[:, :: max(draws // 4, 1)].reshape(-1, size)):
        return run_chains(potential, chains, draws, seed, progress, most_seconds)
    return potential.values(positions) | {"diverging": np.array(trace["sample_stats"]["diverging"])}


def fit_gaussian(
    potential: Potential, draws: int, seed: int, progress: bool = False
) -> dict[str, np.ndarray]:
    """Mean-field variational inference (ADVI). Returns `(1, draws, ...)` arrays by site."""
    random = np.random.default_rng(seed)
    guide = torch.tensor(np.stack([potential.start, np.full_like(potential.start, -2.0)]), device="cpu")
    mean, log_scale = guide.numpy()
    optimizer = torch.optim.Adam([guide], maximize=True)
    for step in tqdm(range(_ADVI_STEPS), disable=not progress, desc="ADVI", unit="step"):
        noise = np.exp(log_scale) * random.standard_normal(len(mean))
        gradient = np.nan_to_num(potential(mean + noise)[1])
        guide.grad = torch.from_numpy(np.stack([gradient, gradient * noise + 1]))
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / _ADVI_STEPS) ** 2
        optimizer.step()
    return potential.values(
        mean + np.exp(log_scale) * random.standard_normal((1, draws, len(mean)), np.float32)
    )


def convergence(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The split R-hat and the effective sample size of each column of `(chains, draws, columns)`."""
    values = torch.from_numpy(draws).double()
    return split_gelman_rubin(values).numpy(), effective_sample_size(values).abs().numpy()
