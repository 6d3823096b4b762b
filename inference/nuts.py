"""Draws from a `Potential`: by nutpie's No-U-Turn sampler, or from a Gaussian fit where that is too slow."""

import warnings

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from tqdm.auto import tqdm

from unbraid.inference.potential import Potential

_USUAL_STEPS = 25  # gradients for one draw
_MOST_DEPTH = 8
_ADVI_STEPS = 1500


def warm_up_for(draws: int) -> int:
    """How many draws a chain spends on tuning."""
    return max(draws // 2, 10)


def seconds_for(potential: Potential, chains: int, draws: int) -> float:
    """About how long `run_chains` takes."""
    return potential.seconds * _USUAL_STEPS * chains * (draws + warm_up_for(draws))


def run_chains(
    potential: Potential, chains: int, draws: int, seed: int, progress: bool = False
) -> dict[str, np.ndarray]:
    """Run the chains one after the other, each from near `potential.start`.

    Returns:
        `(chains, draws, ...)` arrays by site, and the marks "diverging".
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ announces its next version
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

    size = len(potential.start)
    tune = warm_up_for(draws)
    with tqdm(total=chains * (tune + draws), disable=not progress, desc="NUTS", unit="draw") as bar:

        def keep(position: np.ndarray) -> dict[str, np.ndarray]:
            bar.update()
            return {"position": position.astype(np.float32)}

        def start(seed: int) -> np.ndarray:
            return potential.start + np.random.default_rng(seed).normal(0, 0.1, size)

        model = from_pyfunc(
            size,
            lambda: potential,
            lambda *seeds: keep,
            [np.dtype("float32")],
            [(size,)],
            ["position"],
            make_initial_point_fn=start,
        )
        settings = {
            "chains": chains,
            "draws": draws,
            "tune": tune,
            "seed": seed % 2**32,
            "maxdepth": _MOST_DEPTH,
        }
        running = nutpie.sample(
            model, **settings, cores=1, progress_bar=False, save_warmup=False, blocking=False
        )
        try:
            trace = running.wait()
        except BaseException:  # left to itself, nutpie would hand over half a run after Ctrl-C
            running.cancel()
            raise
    positions = np.array(trace["posterior"]["position"])
    if not potential.check(positions[:, :: max(draws // 4, 1)].reshape(-1, size)):
        return run_chains(potential, chains, draws, seed, progress)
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
