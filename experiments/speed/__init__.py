"""The speed benchmarks, gathered into one table."""

from collections.abc import Callable, Sequence

import pandas as pd

from unbraid.base import arguments
from unbraid.experiments.speed.options import bfloat16_accuracy, bfloat16_and_compile
from unbraid.experiments.speed.scaling import many_comparisons, many_images
from unbraid.experiments.speed.steps import paper_networks, pyro_overhead, unlabelled_rows
from unbraid.inference import seeded
from unbraid.inference.devices import choose_device

BENCHMARKS: dict[str, Callable[[str], pd.DataFrame]] = {
    "paper-networks": paper_networks,
    "pyro-overhead": pyro_overhead,
    "unlabelled-rows": unlabelled_rows,
    "many-comparisons": many_comparisons,
    "many-images": many_images,
    "bfloat16-and-compile": bfloat16_and_compile,
    "bfloat16-accuracy": bfloat16_accuracy,
}


def run(names: str | Sequence[str] | None = None, device: str = "cpu") -> pd.DataFrame:
    """Run the `BENCHMARKS` named, or the first five. Each row is one `measures.comparison`."""
    names = [names] if isinstance(names, str) else names or list(BENCHMARKS)[:5]
    chosen = [arguments.one_of("benchmark", name, BENCHMARKS) for name in names]
    place = choose_device(device)
    with seeded(place, 0):
        tables = {name: BENCHMARKS[name](str(place)) for name in chosen}
    return pd.concat(tables, names=["benchmark"]).reset_index("benchmark").reset_index(drop=True)
