"""The speed benchmarks, gathered into one table."""

import argparse
from collections.abc import Callable, Sequence

import pandas as pd

from unbraid.base import arguments
from unbraid.experiments.speed_scaling import many_comparisons, many_images
from unbraid.experiments.speed_steps import paper_networks, pyro_overhead, unlabelled_rows
from unbraid.inference import choose_device, seeded

BENCHMARKS: dict[str, Callable[[str], pd.DataFrame]] = {
    "paper-networks": paper_networks,
    "pyro-overhead": pyro_overhead,
    "unlabelled-rows": unlabelled_rows,
    "many-comparisons": many_comparisons,
    "many-images": many_images,
}


def run(names: str | Sequence[str] | None = None, device: str = "cpu") -> pd.DataFrame:
    """Run the `BENCHMARKS` named, or all of them. Each row is one `speed_measures.comparison`."""
    names = [names] if isinstance(names, str) else names or list(BENCHMARKS)
    chosen = [arguments.one_of("benchmark", name, BENCHMARKS) for name in names]
    place = choose_device(device)
    with seeded(place, 0):
        tables = {name: BENCHMARKS[name](str(place)) for name in chosen}
    return pd.concat(tables, names=["benchmark"]).reset_index("benchmark").reset_index(drop=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the speed benchmarks as CSV.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--device", default="cpu")
    print(run(**vars(parser.parse_args())).to_csv(index=False, float_format="%.4g"), end="")
