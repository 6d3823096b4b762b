"""`python -m unbraid.experiments.speed.gpu` runs the CUDA tests, and then prints every GPU ratio as CSV."""

import subprocess
import sys
from pathlib import Path

import torch

from unbraid.experiments import runner, speed

CHECKOUT = Path(__file__).parents[2]


def main() -> int | str:
    """The tests' exit status, or the reason why nothing could run."""
    if not torch.cuda.is_available():
        return "PyTorch sees no CUDA device, so there is nothing to test or to measure."
    if not (CHECKOUT / "tests").is_dir():
        return "The CUDA tests are not installed. Run this in a clone, after `make install`."
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    status = subprocess.run(tests, cwd=CHECKOUT, stdout=2, check=False).returncode
    names = [name for name in speed.BENCHMARKS if name != "many-images"]  # which times the disk
    for name in names:  # one at a time, so that a failure keeps the rows before it
        table = speed.run(name, "cuda").assign(**runner.environment("cuda"), commit=runner.commit())
        print(table.to_csv(index=False, header=name == names[0], float_format="%.4g"), end="", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
