"""The experiments on new sites run on made-up tables and reach their reports."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unbraid.data import benchmarks
from unbraid.data.benchmarks import DomainSet
from unbraid.experiments.diva import site_checks, site_splits, sites
from unbraid.experiments.protocol import Bench

TYPES = np.array(["B cells", "CD4 T cells", "CD8 T cells", "CD14+ Monocytes", "FCGR3A+ Monocytes"])


@pytest.fixture(autouse=True)
def cells(monkeypatch):
    y = np.arange(200) % 5
    counts = np.random.default_rng(0).poisson(2 + 40 * np.eye(5)[y].repeat(2, 1)).astype(float)
    made_up = DomainSet(counts, TYPES[y], np.repeat(["ctrl1", "ctrl2", "stim1", "stim2"], 50))
    monkeypatch.setattr(benchmarks, "kang", lambda: made_up)
    monkeypatch.setattr("unbraid.inference.sites.new_site.STEPS", 2)
    return made_up


def report_of(experiment, wanted, folder):
    bench = Bench(folder, step_limit=2)
    listed = [run for run in experiment.runs("quick", [0]) if wanted(run.settings)]
    results = pd.DataFrame([run.settings | run.function(bench, **run.settings) for run in listed])
    report = experiment.report(pd.read_csv(io.StringIO(results.to_csv(index=False))))
    assert "nan" not in report
    return report


def test_genes_are_chosen_without_the_new_site(cells):
    before = site_splits.split("cells", "stim")[0]
    cells.x[100:, 0] = 1000 * np.arange(100)
    training, (new,) = site_splits.split("cells", "stim")
    np.testing.assert_array_equal(training.x, before.x)
    assert set(training.d) == {"ctrl1", "ctrl2"} and set(new.d) == {"stim1", "stim2"}


@pytest.mark.filterwarnings("ignore::unbraid.InputWarning")
def test_adapting_and_its_baselines_reach_the_report(tmp_path):
    report = report_of(
        sites.EXPERIMENT, lambda s: s["data"] == "cells" and s["method"] != sites.CORAL, tmp_path
    )
    assert "| logistic regression |  | 100.0 |" in report and "half of the classes: adapted" in report


@pytest.mark.filterwarnings("ignore::unbraid.InputWarning")
def test_the_checks_reach_the_report(tmp_path, monkeypatch):
    def digits(angles, part):
        rows = benchmarks.rotated_digits(angles, per_class=2)
        return replace(rows, x=rows.x[..., ::2, ::2])

    def wanted(settings):
        cases = {"counts", "none", "DIVA", "cells"} & set(settings.values())
        return cases or settings.get("cell_type") == 0 or settings.get("domains") == 20 or len(settings) == 1

    monkeypatch.setattr(benchmarks, "rotated_mnist", digits)
    report = report_of(site_checks.EXPERIMENT, wanted, tmp_path)
    for words in ("| counts |", "| none |", "Accuracy, 105°", "With calibration", "AUC of", "20 domains"):
        assert words in report
