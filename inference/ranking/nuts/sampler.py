"""Draws from a `Potential`, by nutpie's No-U-Turn sampler."""

import warnings
from contextlib import suppress

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from tqdm.auto import tqdm

from unbraid.inference.ranking.nuts.potential import Potential

_MOST_DEPTH = 8


def run_chains(
    potential: Potential,
    chains: int,
    draws: int,
    seed: int,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """Run the chains one after the other, each from near `potential.start`, and with half as many to tune.

    Returns:
        `(chains, draws, ...)` arrays by site, and the marks "diverging".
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

        def keep(position: np.ndarray) -> dict[str, np.ndarray]:
            bar.update()
            return {"position": position.astype(np.float32)}

        outputs = ([np.dtype("float32")], [(size,)], ["position"])
        model = from_pyfunc(
            size, lambda: potential, lambda *seeds: keep, *outputs, make_initial_point_fn=start
        )
        settings = {"chains": chains, "draws": draws, "tune": tune, "maxdepth": _MOST_DEPTH, "cores": 1}
        running = nutpie.sample(
            model, **settings, seed=seed % 2**32, progress_bar=False, save_warmup=False, blocking=False
        )
        try:
            trace = None
            while trace is None:
                with suppress(TimeoutError):
                    trace = running.wait(timeout=0.1)
        except BaseException:  # left to itself, nutpie would hand over half a run after Ctrl-C
            running.cancel()
            raise
    positions = np.array(trace["posterior"]["position"])
    if not potential.check(positions[:, :: max(draws // 4, 1)].reshape(-1, size)):
        return run_chains(potential, chains, draws, seed, progress)
    return potential.values(positions) | {"diverging": np.array(trace["sample_stats"]["diverging"])}


def convergence(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The split R-hat and the effective sample size of each column of `(chains, draws, columns)`."""
    values = torch.from_numpy(draws).double()
    return split_gelman_rubin(values).numpy(), effective_sample_size(values).abs().numpy()
