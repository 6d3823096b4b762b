"""Makes docs/results.md and its plots from the recorded results: `make results`."""

import re
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from unbraid.experiments.catalogue import EXPERIMENTS
from unbraid.experiments.protocol import recorded

_INTRODUCTION = """\
# Results

First come the defaults beside simple baselines, and then the papers' claims under the papers' own
conditions. `unbraid reproduce NAME` reruns a section; see [Reproducing](reproducing.md). A ± is a
standard error over seeds, usually three. The papers' experiments have one seed. `experiments/results/`
holds each run's hardware and commit. Runs under the papers' objectives are marked with the version that
made them, and a test checks that short fits under those objectives still give that version's losses.
"Coverage" is the share of unseen items whose 90% interval holds the truth, and
"pair error" is the calibration error of "a is better than b"; [both are explained
here](posterior.md#checking-coverage-yourself).

**Which data was looked at.** Weights and settings were chosen on validation splits. But the designs of
both defaults go back to prototypes that were tried on the test splits of UTKFace, the reviews, rotated
MNIST, the heart and gas tables and two malaria patients. The reviews, readability and LLMFAO votes were
also used while the posterior was developed, and the test splits of all three pixel sets were scored
more than once. So expect a little less on your own data."""

_PARTS = {
    "DIVA's defaults": ("diva-defaults", "diva-sites", "diva-site-checks"),
    "ROVAE's defaults": (
        "hard-factor",
        "trust-calibration",
        "table",
        "reviews",
        "readability",
        "llmfao",
        "workers",
        "calibration-grid",
        "posterior-quality",
        "many-votes",
        "scanners",
    ),
    "Drawings": ("drawings",),
    "Changed stories": ("stories", "story-speed", "numpyro"),
    "Whole studies": ("football", "wmt13", "ruddit", "answers", "stopping"),
    "The ROVAE paper": ("rovae-noise", "rovae-prior", "knees"),
    "The DIVA paper": ("rotated-mnist", "mnist-unlabelled", "malaria", "diva-latents"),
}
_PICTURES = {
    "calibration-grid": {"calibration-grid.png": "Coverage and pair error in each cell of the grid"},
    "trust-calibration": {"coverage.png": "The share of unseen items that intervals of each level cover"},
    "rovae-noise": {"flip-noise.png": "ROVAE and VOVAE on Yale, by the share of votes flipped"},
}


def _age(results: pd.DataFrame) -> str:
    """A sentence on the runs that an earlier version made, if there are any."""
    made_by = results["versions"].str.extract(r"unbraid=(\S+)")[0]
    earlier = made_by[made_by != version("unbraid")]
    if earlier.empty:
        return ""
    which = "Measured" if len(earlier) == len(results) else f"{len(earlier)} of these runs were measured"
    return f" *{which} with version {' and '.join(earlier.unique())}.*"


def page() -> str:
    sections = [_INTRODUCTION]
    for title, names in _PARTS.items():
        sections.append(f"## {title}")
        for name in names:
            experiment, results = EXPERIMENTS[name], recorded(name)
            if not len(results):
                continue
            sections += [f"### {name}", f"**{experiment.summary}.** {experiment.method}"]
            planned = len({run.key for run in experiment.runs("quick", range(experiment.seeds["quick"]))})
            if len(results) < planned:
                sections[-1] += f" Recorded are {len(results)} of {planned} runs."
            sections[-1] += _age(results)
            sections.append(experiment.report(results))
            sections += [f"![{caption}]({file})" for file, caption in _PICTURES.get(name, {}).items()]
            if len(paper := recorded(f"{name}-paper")):
                sections += ["With the paper's own networks:", experiment.report(paper)]
        if missing := [f"`{name}`" for name in names if not len(recorded(name))]:
            sections.append(f"These experiments have no recorded results: {', '.join(missing)}.")
    text = re.sub(r"(?<=\d) ± ", "±", "\n\n".join(sections))  # so that no cell wraps between the two
    return re.sub(r"\n{3,}", "\n\n", text).replace(" --- ", "---") + "\n"


def write(folder: Path) -> None:
    """Write the page and its plots into `folder`."""
    (folder / "results.md").write_bytes(page().encode())
    with tempfile.TemporaryDirectory() as drawn:
        for name, pictures in _PICTURES.items():
            plot, results = EXPERIMENTS[name].plot, recorded(name)
            if plot and len(results):
                plot(results, Path(drawn))
                for file in pictures:
                    shutil.copyfile(Path(drawn, file), folder / file)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
