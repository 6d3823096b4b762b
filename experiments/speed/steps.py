"""What one training step costs: against plain PyTorch, against no Pyro, and without labels."""

import copy
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from unbraid.data.batches import PairBatches, Store
from unbraid.diva.estimator import DIVA
from unbraid.experiments.speed.baseline import PlainDIVA
from unbraid.experiments.speed.by_hand import diva_loss, rovae_loss
from unbraid.experiments.speed.measures import Clock, comparison, in_fresh_process, in_turns, memory
from unbraid.inference import Objective, Settings
from unbraid.inference.svi.loop import make_optimizer, make_stepper
from unbraid.inference.types import Batch
from unbraid.rovae.estimator import ROVAE

Step = Callable[[], object]

#: Each paper network's image shape, domains and classes, and the least speed-up on a CPU and on a GPU.
PAPER = {"paper-mnist": ((1, 28, 28), 5, 10, 2.2, 2.0), "paper-malaria": ((3, 64, 64), 9, 2, 1.3, 1.0)}
_WEIGHTS = {"alpha_d": 2000.0, "alpha_y": 3500.0, "beta": 1.0}


def made_up_images(n: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(n, *shape), dtype=np.uint8)


def made_up_pairs(n: int, n_items: int) -> np.ndarray:
    """`n` random pairs of two different items."""
    random = np.random.default_rng(0)
    first = random.integers(n_items, size=n)
    return np.column_stack([first, (first + random.integers(1, n_items, size=n)) % n_items])


def diva_case(
    architecture: str, shape: tuple[int, ...], n_domains: int, n_classes: int, rows: int, device: str = "cpu"
) -> tuple[Objective, Batch]:
    """An untrained DIVA in training mode, and a labelled batch for it."""
    index = np.arange(2 * max(n_domains, n_classes))
    diva = DIVA(
        architecture=architecture,
        max_steps=0,
        batch_size=2,
        validation_fraction=0.0,
        device=device,
        random_state=0,
        progress=False,
    )
    diva.fit(made_up_images(len(index), shape), index % n_classes, index % n_domains)
    batch = _labelled_rows(shape, n_domains, n_classes, rows, device)
    return Objective(diva.model_, diva.guide_).train(), batch | {
        "share": batch["x"].new_full((rows,), 1 / rows)
    }


def rovae_case(shape: tuple[int, ...], votes: int, device: str = "cpu") -> tuple[Objective, Batch]:
    """An untrained ROVAE in training mode, and a batch of `votes` votes for it."""
    images, pairs = made_up_images(10 * votes, shape), made_up_pairs(50 * votes, 10 * votes)
    with warnings.catch_warnings(action="ignore"):  # that an untrained score says nothing
        rovae = ROVAE(trust="gaussian", max_steps=0, device=device, random_state=0, progress=False).fit(
            images, pairs
        )
    store, won = Store(images / 255, rovae.device_), np.ones(len(pairs))
    batch = PairBatches(store, pairs, {"vote": won}, {}, votes, seed=0)(0)
    return Objective(rovae.model_, rovae.guide_).train(), batch | rovae.weights_


def _labelled_rows(shape: tuple[int, ...], n_domains: int, n_classes: int, rows: int, device: str) -> Batch:
    x, index = (
        torch.from_numpy(made_up_images(rows, shape)).to(device) / 255,
        torch.arange(rows, device=device),
    )
    return {"x": x, "d": index % n_domains, "y": index % n_classes} | _WEIGHTS


def library_step(objective: Objective, batch: Batch, settings: Settings | None = None) -> Step:
    """A step as the training loop takes it. On a GPU, the first two calls record it."""
    settings = settings or Settings()
    return partial(make_stepper(objective, make_optimizer(objective, settings), settings), batch, 1e-3)


def _plain_step(loss: Callable[..., Tensor], optimizer: torch.optim.Optimizer, batch: Batch) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        loss(**batch).backward()
        optimizer.step()

    return step


def paper_step(architecture: str, plain: bool, rows: int, device: str) -> Step:
    """A step on one of the paper's networks, by the library or in `plain` PyTorch."""
    shape, n_domains, n_classes = PAPER[architecture][:3]
    if not plain:
        return library_step(*diva_case(architecture, shape, n_domains, n_classes, rows, device))
    baseline = PlainDIVA(architecture, n_domains, n_classes).to(device)
    batch = _labelled_rows(shape, n_domains, n_classes, rows, device)
    return _plain_step(baseline, torch.optim.Adam(baseline.parameters()), batch)


def _peak_memory(architecture: str, plain: bool, rows: int, device: str) -> float:
    """MiB that building the networks and taking two steps add at their peak. It needs a fresh process."""
    before = memory("VmRSS")
    step = paper_step(architecture, plain, rows, device)
    step()
    step()
    if torch.device(device).type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return memory("VmHWM") - before


def paper_networks(
    device: str = "cpu",
    *,
    architectures: tuple[str, ...] = tuple(PAPER),
    batch_size: int = 100,
    repeats: int = 3,
    with_memory: bool = True,
    clock: Clock = time.perf_counter,
) -> pd.DataFrame:
    """Speed and peak memory of a step on each paper network, against `PlainDIVA` with stock Adam."""
    rows = []
    on_cpu = torch.device(device).type == "cpu"
    calls = 1 if on_cpu else 20  # a GPU's step is too short to time alone
    for name in architectures:
        sides = [(name, plain, batch_size, device) for plain in (False, True)]
        ours, plain = in_turns([paper_step(*side) for side in sides], repeats, calls, device, clock)
        rows.append(
            comparison(
                name,
                "steps/s",
                1 / ours,
                "plain PyTorch",
                1 / plain,
                at_least=PAPER[name][3] if on_cpu else PAPER[name][4],
            )
        )
        if with_memory:
            ours, plain = (in_fresh_process(_peak_memory, *side) for side in sides)
            rows.append(comparison(name, "peak MiB", ours, "plain PyTorch", plain, at_most=1.0))
    return pd.DataFrame(rows)


def pyro_overhead(
    device: str = "cpu",
    *,
    shape: tuple[int, ...] = (1, 32, 32),
    batch_size: int = 100,
    repeats: int = 15,
    calls: int = 2,
    clock: Clock = time.perf_counter,
) -> pd.DataFrame:
    """A compact step through Pyro, against the same networks and optimizer with a loss written by hand.

    On a GPU the library replays its step from a CUDA graph, and the other side runs eagerly.
    """
    bound, calls = (1.15, calls) if torch.device(device).type == "cpu" else (1 / 3, 10 * calls)
    cases: dict[str, tuple[Objective, Batch, Callable[..., Tensor]]] = {
        "ROVAE": (*rovae_case(shape, batch_size, device), rovae_loss),
        "DIVA": (*diva_case("compact", shape, 5, 10, batch_size, device), diva_loss),
    }
    rows = []
    for name, (objective, batch, loss) in cases.items():
        twin = copy.deepcopy(objective)
        optimizer = make_optimizer(twin, Settings(learning_rate=1e-3))
        by_hand = _plain_step(partial(loss, twin.model, twin.guide), optimizer, batch)
        ours, theirs = 1000 * in_turns(
            [library_step(objective, batch), by_hand], repeats, calls, device, clock
        )
        rows.append(comparison(f"{name} through Pyro", "ms/step", ours, "by hand", theirs, at_most=bound))
    return pd.DataFrame(rows)


def unlabelled_rows(
    device: str = "cpu",
    *,
    shape: tuple[int, ...] = (1, 32, 32),
    batch_size: int = 100,
    repeats: int = 15,
    calls: int = 2,
    clock: Clock = time.perf_counter,
) -> pd.DataFrame:
    """A compact DIVA step on unlabelled rows, and on a half-labelled batch, against labelled rows."""
    rows = []
    for n_classes, bound in ((10, 1.1), (100, 1.3)):
        objective, batch = diva_case("compact", shape, 5, n_classes, batch_size, device)
        half = torch.arange(batch_size, device=device) < batch_size // 2
        batches = batch, batch | {"y": None}, batch | {"labelled": half}
        steps = [library_step(copy.deepcopy(objective), each) for each in batches]
        labelled, *others = 1000 * in_turns(steps, repeats, calls, device, clock)
        for kind, times in zip(("unlabelled", "half labelled"), others, strict=True):
            case = f"{kind}, {n_classes} classes"
            rows.append(comparison(case, "ms/step", times, "labelled", labelled, at_most=bound))
    return pd.DataFrame(rows)
