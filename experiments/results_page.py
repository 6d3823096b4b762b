"""Makes docs/results.md from the recorded results: `python -m unbraid.experiments.results_page`."""

import re
import sys

from unbraid.experiments.catalogue import EXPERIMENTS, describe
from unbraid.experiments.protocol import recorded

_INTRODUCTION = """\
# Results

Every figure here comes from the command above it, on the data of [Data sets](datasets.md). A ± is a
standard error. Methods in one table share their encoder, augmentation and steps, and nothing is chosen on a
test split. This page is generated from `experiments/results/`; [Reproducing](reproducing.md) says how."""


def page() -> str:
    index, sections = [], []
    for name, experiment in EXPERIMENTS.items():
        index.append(f"| [{name}](#{name}) | {experiment.summary} |")
        sections += [f"## {name}", f"`unbraid reproduce {name}`"]
        results = recorded(name)
        planned = len({run.key for run in experiment.runs("quick", range(experiment.seeds["quick"]))})
        sections.append(describe(experiment, results) if len(results) else experiment.method)
        if len(results) < planned:
            sections.append(f"**{planned - len(results)} of the {planned} runs have not been made.**")
        if len(paper := recorded(f"{name}-paper")):
            sections += [f"### {name}, paper budget", describe(experiment, paper, with_method=False)]
    table = "\n".join(["| Experiment | What it shows |", "| --- | --- |", *index])
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join([_INTRODUCTION, table, *sections])) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
