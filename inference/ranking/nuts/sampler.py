"""Draws from a `Potential`, by nutpie's No-U-Turn sampler."""

import warnings
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from tqdm.auto import tqdm

from unbraid.inference.ranking.nuts.coordinates import Coordinates, coordinates_for
from unbraid.inference.ranking.nuts.potential import Potential

_MOST_DEPTH = 8
_POLL_SECONDS = 0.02


def run_chains(
    potential: Potential, chains: int, draws: int, seed: int, progress: bool = False
) -> dict[str, np.ndarray]:
    """Run the chains, each from near `potential.start`, and with half as many draws to tune.

    Returns:
        `(chains, draws, ...)` arrays by site, and the marks "diverging".
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ announces its next version
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

    size = len(potential.start)
    tune = max(draws // 2, 10)
    coordinates = coordinates_for(potential)
    density = _Density(potential, coordinates)

    def start(seed: int) -> np.ndarray:
        return np.random.default_rng(seed).normal(coordinates.start, 0.1)

    def keep(point: np.ndarray) -> dict[str, np.ndarray]:
        bar.update()
        return {"position": coordinates.position(point).astype(np.float32)}

    outputs = ([np.dtype("float32")], [(size,)], ["position"])
    model = from_pyfunc(
        len(coordinates.start), lambda: density, lambda *seeds: keep, *outputs, make_initial_point_fn=start
    )
    settings = {"chains": chains, "draws": draws, "tune": tune, "maxdepth": _MOST_DEPTH, "cores": 1}
    with tqdm(total=chains * (tune + draws), disable=not progress, desc="NUTS", unit="draw") as bar:
        running = nutpie.sample(
            model, **settings, seed=seed % 2**32, progress_bar=False, save_warmup=False, blocking=False
        )
        trace = density.serve(running)
    positions = np.array(trace["posterior"]["position"])
    if not potential.check(positions[:, :: max(draws // 4, 1)].reshape(-1, size)):
        return run_chains(potential, chains, draws, seed, progress)
    return potential.values(positions) | {"diverging": np.array(trace["sample_stats"]["diverging"])}


class _Density:
    """The potential as nutpie's threads call it. They replay the recording, and never run the story.

    The story runs in the caller's thread, which holds Pyro's state and can take an exception. Raised in
    one of nutpie's threads, an exception would be a panic in Rust.
    """

    def __init__(self, potential: Potential, coordinates: Coordinates) -> None:
        self.potential = potential
        self.coordinates = coordinates
        self.requests: SimpleQueue[tuple[np.ndarray, SimpleQueue]] = SimpleQueue()
        self.stopped = False

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            position = self.coordinates.position(point)
            found = self.potential.replayed(position) or self._ask(position)
            return self.coordinates.density(point, *found)

    def _ask(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        answer: SimpleQueue = SimpleQueue()
        self.requests.put((position.copy(), answer))
        while not self.stopped:
            with suppress(Empty):
                return answer.get(timeout=_POLL_SECONDS)
        return 0.0, np.ones(len(position))  # the run is being cancelled, and nothing of it is kept

    def serve(self, running: Any) -> Any:
        """Run the story wherever the chains ask for it, and return their trace when they have finished."""
        try:
            while True:
                try:
                    position, answer = self.requests.get(timeout=_POLL_SECONDS)
                except Empty:
                    with suppress(TimeoutError):
                        return running.wait(timeout=0.001)
                else:
                    answer.put(self.potential.told(position))
        except BaseException:  # left to itself, nutpie would hand over half a run after Ctrl-C
            self.stopped = True
            running.cancel()
            raise


def convergence(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The split R-hat and the effective sample size of each column of `(chains, draws, columns)`."""
    values = torch.from_numpy(draws).double()
    r_hat = split_gelman_rubin(values).numpy()
    effective = effective_sample_size(values).abs().numpy()
    constant = (draws == draws[0, 0]).all((0, 1))  # as a known score is
    return np.where(constant, 1.0, r_hat), np.where(constant, draws.shape[0] * draws.shape[1], effective)
