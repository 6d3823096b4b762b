"""What `bfloat16=True` and `compile=True` gain in speed, and what bfloat16 costs in accuracy."""

import copy
import time
from contextlib import ExitStack

import pandas as pd
import torch
from torch.nn import functional as F

from unbraid.data import benchmarks
from unbraid.diva.estimator import DIVA
from unbraid.experiments.speed.measures import Clock, comparison, in_turns
from unbraid.experiments.speed.steps import PAPER, diva_case, library_step, paper_step, rovae_case
from unbraid.inference import Settings
from unbraid.inference.devices import accelerated

OPTIONS = {
    "bfloat16": Settings(bfloat16=True),
    "compile": Settings(compile=True),
    "bfloat16 and compile": Settings(bfloat16=True, compile=True),
}


def bfloat16_and_compile(
    device: str = "cpu",
    *,
    options: tuple[str, ...] = tuple(OPTIONS),
    batch_size: int = 100,
    repeats: int = 3,
    clock: Clock = time.perf_counter,
) -> pd.DataFrame:
    """Steps a second with each option, against the default step. The time to compile is not counted.

    `paper-mnist` is also set against plain PyTorch in float32.
    """
    cases = {
        "paper-mnist": diva_case("paper-mnist", *PAPER["paper-mnist"][:3], batch_size, device),
        "compact DIVA": diva_case("compact", (1, 32, 32), 5, 10, batch_size, device),
        "compact ROVAE": rovae_case((1, 32, 32), batch_size, device),
    }
    rows = []
    for name, (objective, batch) in cases.items():
        steps = {"default": library_step(copy.deepcopy(objective), batch)}
        if name in PAPER:
            steps["plain PyTorch"] = paper_step(name, True, batch_size, device)
        references, calls = list(steps), 1 if name in PAPER and device == "cpu" else 10
        with ExitStack() as stack:
            for option in options:
                twin, settings = copy.deepcopy(objective), OPTIONS[option]
                stack.enter_context(
                    accelerated(
                        twin, torch.device(device), compile=settings.compile, bfloat16=settings.bfloat16
                    )
                )
                steps[option] = library_step(twin, batch, settings)
            seconds = in_turns(list(steps.values()), repeats, calls, device, clock)
        rates = dict(zip(steps, 1 / seconds, strict=True))
        rows += [
            comparison(f"{name}, {option}", "steps/s", rates[option], against, rates[against])
            for option in options
            for against in references
        ]
    return pd.DataFrame(rows)


def bfloat16_accuracy(
    device: str = "cpu", *, steps: int = 200, batch_size: int = 100, repeats: int = 1
) -> pd.DataFrame:
    """`paper-mnist`'s accuracy on unseen embedded digits, in bfloat16 and in float32. A turn is a seed."""
    train, test = (benchmarks.rotated_digits((0, 15, 30), part=part) for part in (0, 1))
    x, x_test = (
        F.interpolate(torch.tensor(part.x).reshape(-1, 1, *part.x.shape[-2:]), 28) for part in (train, test)
    )

    def accuracy(bfloat16: bool, seed: int) -> float:
        diva = DIVA(architecture="paper-mnist", max_steps=steps, batch_size=batch_size, progress=False)
        diva.set_params(bfloat16=bfloat16, device=device, random_state=seed).fit(x, train.y, train.d)
        return diva.score(x_test, test.y)

    half, full = ([accuracy(flag, seed) for seed in range(repeats)] for flag in (True, False))
    return pd.DataFrame([comparison(f"bfloat16, {steps} steps", "accuracy", half, "float32", full)])
