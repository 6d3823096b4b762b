"""`python -m unbraid.experiments.speed` prints the speed benchmarks as CSV."""

import argparse

from unbraid.experiments.speed import BENCHMARKS, run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the speed benchmarks as CSV.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; the first five by default")
    parser.add_argument("--device", default="cpu")
    print(run(**vars(parser.parse_args())).to_csv(index=False, float_format="%.4g"), end="")
