"""What an experiment is: a list of independent runs, and a way to report their results."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pandas as pd

from unbraid.data.errors import InputError
from unbraid.saving.storage import Json

#: The project's own results: one CSV file for each experiment, from which docs/results.md is made.
RESULTS = Path(__file__).parent / "results"

Measures = dict[str, Json]


@dataclass(frozen=True)
class Bench:
    """Where a run works: its device, and a folder of its own for its checkpoint and pictures.

    `step_limit` cuts every fit short. It is for tests of the experiments' code.
    """

    folder: Path
    device: str = "cpu"
    step_limit: int | None = None

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def chain_limit(self) -> dict[str, int]:
        """The arguments that cut NUTS short, where there is a `step_limit`."""
        return {} if self.step_limit is None else {"chains": 1, "draws": self.step_limit}

    def estimator_arguments(self, seed: int, **arguments: object) -> dict[str, Json]:
        """`arguments`, plus those that make an estimator seeded, silent and placed on this bench.

        It gets no second level, unless `arguments` has `flow_steps`.
        """
        limit = {} if self.step_limit is None else {"max_steps": self.step_limit}
        return (
            {"flow_steps": 0}
            | arguments
            | limit
            | {"device": self.device, "random_state": seed, "progress": False}
        )


@dataclass(frozen=True)
class Run:
    """One call of `function(bench, **settings)`, which returns its measures by name.

    Settings are JSON values. Runs with the same function and settings are the same run, whichever
    experiment asks for them. `steps` and `step_seconds` (on one CPU core) serve the time estimate.
    """

    function: Callable[..., Measures]
    settings: Mapping[str, Json]
    steps: int = 1500
    step_seconds: float = 0.08

    @property
    def key(self) -> str:
        digest = hashlib.sha256(json.dumps(dict(self.settings), sort_keys=True).encode()).hexdigest()
        return f"{self.function.__name__}-{digest[:12]}"


@dataclass(frozen=True)
class Experiment:
    """A protocol from one of the papers, or a benchmark.

    `runs(budget, seeds)` lists the work. Its results are a table with one row per run, holding the
    settings and the measures. `report(results)` turns that into Markdown, and `plot(results, folder)`
    into pictures; both take a table that lacks some runs. `method` states the protocol and names the
    splits. `seeds` is the default number of seeds for each budget that the experiment has.
    """

    name: str
    summary: str
    method: str
    runs: Callable[[str, Sequence[int]], list[Run]]
    report: Callable[[pd.DataFrame], str]
    plot: Callable[[pd.DataFrame, Path], None] | None = None
    seeds: Mapping[str, int] = field(default_factory=lambda: {"quick": 3})


def recorded(name: str) -> pd.DataFrame:
    """The project's own results of an experiment; empty if there are none."""
    path = RESULTS / f"{name}.csv"
    return pd.read_csv(path, dtype={"commit": str}) if path.exists() else pd.DataFrame()


def library(name: str) -> ModuleType:
    """The module of a baseline, which only the experiments need."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f'{name} is missing. In a clone of unbraid, run: pip install ".[baselines]"'
        ) from None
