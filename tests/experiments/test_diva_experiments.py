"""DIVA's experiments: the baselines' objectives, the splits, the runs and what the reports conclude."""

import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

from unbraid.data import benchmarks
from unbraid.data.benchmarks import MALARIA_PATIENTS, DomainSet
from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments import protocol
from unbraid.experiments.diva import (
    EXPERIMENTS,
    baselines,
    defaults,
    fits,
    methods,
    reporting,
    runs,
    splits,
    tuning,
)
from unbraid.experiments.protocol import Bench
from unbraid.guides.smoothing import roughness
from unbraid.inference import Objective

BY_NAME = {experiment.name: experiment for experiment in EXPERIMENTS}
METHODS = ("DIVA", "plain", "DA", "single-latent")


def made_up_digits(angles, part, side=8):
    """Two classes of 12 images. Each image's first pixel is its part, and its second its number."""
    y = np.tile([0, 1], 12)
    x = np.random.default_rng(part).integers(100, size=(24, 1, side, side)) + 150 * y[:, None, None, None]
    x[:, 0, 0, 0], x[:, 0, 0, 1] = part, np.arange(24)
    n = len(angles)
    return DomainSet(np.tile(x.astype(np.uint8), (n, 1, 1, 1)), np.tile(y, n), np.repeat(angles, 24))


def made_up_cells():
    rows = made_up_digits(MALARIA_PATIENTS, 0)
    return replace(rows, x=rows.x.repeat(3, 1))


@pytest.fixture(autouse=True)
def _made_up_data(monkeypatch, tmp_path):
    monkeypatch.setattr(benchmarks, "rotated_mnist", made_up_digits)
    monkeypatch.setattr(benchmarks, "malaria", made_up_cells)
    monkeypatch.setattr(protocol, "RESULTS", tmp_path)


def fitted(method, case="labelled", steps=2, **arguments):
    training, _ = splits.digits(case, 75, 0)
    return methods.fit(Bench(None, step_limit=steps), method, "compact", training, 0, **arguments)


def small_batch():
    x, y = torch.rand(4, 1, 8, 8), torch.tensor([0, 1, -1, -1])
    return {"x": x, "d": torch.arange(4), "y": y, "labelled": y >= 0, "share": torch.full((4,), 0.25)}


def gradient(loss, module):
    found = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in found])


def parts_of(rows):
    return set(rows.x[:, 0, 0, 0].tolist())


# Baselines


def test_plain_loss_is_the_cross_entropy_of_the_labelled_rows():
    plain, batch = fitted("plain"), small_batch()
    loss, _ = Objective(plain.model_, plain.guide_)(**batch, alpha_y=2.0)
    logits = plain.model_.classifier_y(plain.model_.encoder_y(batch["x"]).mean).logits
    torch.testing.assert_close(loss, F.cross_entropy(logits[:2], batch["y"][:2]))


@pytest.mark.parametrize("number", [float, torch.tensor])  # a CUDA graph passes the weights as tensors
def test_da_reverses_and_scales_only_the_encoders_domain_gradient(number):
    da, batch = fitted("DA"), small_batch()
    model = da.model_
    loss, _ = Objective(model, da.guide_)(**batch, alpha_y=number(2.0), reversal=number(0.3))
    z = model.encoder_y(batch["x"]).mean
    of_class = F.cross_entropy(model.classifier_y(z).logits[:2], batch["y"][:2])
    of_domain = F.cross_entropy(model.adversary(z).logits, batch["d"])
    torch.testing.assert_close(loss, of_class + of_domain)
    torch.testing.assert_close(gradient(loss, model.adversary), gradient(of_domain, model.adversary))
    torch.testing.assert_close(
        gradient(loss, model.encoder_y), gradient(of_class - 0.3 * of_domain, model.encoder_y)
    )


def test_da_follows_the_ramp_times_epsilon(monkeypatch):
    strengths = []
    monkeypatch.setattr(baselines, "reverse_gradient", lambda z, strength: strengths.append(strength) or z)
    fitted("DA", steps=4, epsilon=0.5)
    assert strengths[-4:] == pytest.approx([0.5 * math.tanh(5 * step / 4) for step in range(4)])


def test_single_latent_loss_is_equation_6():
    single, batch = fitted("single-latent"), small_batch()
    x, d, y = batch["x"], batch["d"], torch.tensor([0, 1, 0, 1])
    model, guide = single.model_, single.guide_
    torch.manual_seed(0)
    loss, _ = Objective(model, guide)(x=x, d=d, y=y, alpha_d=2.0, alpha_y=3.0, beta=0.5)
    torch.manual_seed(0)
    q = guide.encoder_y(x)
    z = q.rsample()
    bound = model.likelihood(model.decoder(z)).log_prob(x)
    bound = bound - 0.5 * (q.log_prob(z) - torch.distributions.Normal(0.0, 1.0).log_prob(z).sum(1))
    bound = bound + 2 * guide.classifier_d(z).log_prob(d) + 3 * guide.classifier_y(z).log_prob(y)
    torch.testing.assert_close(loss, -bound.sum())
    assert z.shape[1] == 3 * fitted("DIVA").spec_.latent_dim


@pytest.mark.parametrize("method", METHODS[1:])
def test_baselines_learn_and_their_tensors_follow_the_data(method):
    baseline, batch = fitted(method, steps=40, batch_size=20), small_batch()
    test = splits.digits("labelled", 75, 0)[1]["unseen"]
    assert baseline.score(test.x, test.y) > 0.9
    objective = Objective(baseline.model_, baseline.guide_)
    with torch.device("meta"):
        loss, _ = objective(**batch)
    assert loss.device.type == "cpu"


def test_baselines_get_divas_encoder_and_schedule():
    def shapes(module):
        return [parameter.shape for parameter in module.parameters()]

    diva = fitted("DIVA")
    for baseline in (fitted("plain"), fitted("DA")):
        assert shapes(baseline.model_.encoder_y) == shapes(diva.guide_.encoder_y)
        assert (baseline.settings_, baseline.batch_size) == (diva.settings_, diva.batch_size)


def test_plain_never_sees_unlabelled_rows():
    training, _ = splits.digits("plus-1", 75, 0)
    with_more, without = (fitted("plain", case).predict_proba(training.x) for case in ("plus-1", "labelled"))
    np.testing.assert_array_equal(with_more, without)


def test_smoothed_plain_adds_the_roughness_of_all_rows():
    plain, batch = fitted("smoothed plain", "plus-1", smoothing=0.1), small_batch()
    _, terms = Objective(plain.model_, plain.guide_)(**batch)
    torch.testing.assert_close(terms["smooth_y"], roughness(plain.model_.classify, batch["x"], 0.1).mean())
    assert plain.weights_["alpha_y"] == 2  # half of its rows are unlabelled


def test_factors_multiply_the_librarys_defaults():
    default, changed = fitted("DIVA"), fitted("DIVA", gamma_factor=4.0, rate_factor=0.5)
    assert changed.weights_["alpha_y"] == 4 * default.weights_["alpha_y"]
    assert changed.weights_["alpha_d"] == default.weights_["alpha_d"]
    assert changed.settings_.learning_rate == default.settings_.learning_rate / 2


# Splits


def test_no_digit_or_angle_serves_two_purposes():
    training, validation = splits.tuning_digits("labelled")
    assert not {*training.d, *validation["same"].d} & set(ANGLES)
    tuned_on = parts_of(training) | parts_of(validation["unseen"])
    for seed in (0, 9, 49):
        training, tests = splits.digits("plus-9", 30, seed)
        assert set(training.d) == set(ANGLES) - {30} and set(tests["same"].d) == {30}
        assert parts_of(training.take(training.y >= 0)) == parts_of(tests["same"])
        assert len(parts_of(training) | parts_of(tests["unseen"]) | tuned_on) == 10 + 1 + 2


def test_cases_withhold_what_they_name():
    few, _ = splits.digits("few-labels", 75, 0)
    assert len(few) == 120 and (few.y >= 0).sum() == 100
    assert set(few.x[few.y >= 0, 0, 0, 1]) == set(range(20))  # the same digits at every angle
    assert set(splits.digits("without-60", 75, 0)[0].d) == {0, 15, 30, 45}
    training, test = splits.cells("unlabelled-C59P20", "C116P77")
    np.testing.assert_array_equal(training.y < 0, training.d == "C59P20")
    assert set(test.d) == {"C116P77"} and "C116P77" not in training.d


# Runs


def test_experiments_share_their_identical_fits():
    def keys(name):
        return {run.key for run in BY_NAME[name].runs("quick", [0])}

    assert len(keys("diva-latents") & keys("mnist-unlabelled")) == 6
    assert len(keys("diva-defaults") & keys("malaria")) == 10
    assert len(keys("diva-latents") & keys("malaria")) == 10


def test_the_recorded_best_reaches_the_quick_runs_only(tmp_path):
    before = runs.mnist("DIVA", 0, "quick", 0).settings
    assert not before.keys() & tuning.WEIGHTS.keys()
    results = pd.DataFrame([run.settings for run in tuning.EXPERIMENT.runs("quick", [0])])
    results["validation"] = 90 + (results["gamma_factor"] == 4) + (results["epsilon"] == 0.1)
    results.to_csv(tmp_path / "diva-tuning.csv", index=False)
    assert runs.mnist("DIVA", 0, "quick", 0).settings == before | {"gamma_factor": 4.0}
    assert runs.malaria("DA", "C39P4", "quick", 0).settings["epsilon"] == 0.1
    assert tuning.chosen("DIVA", "few-labels", "quick") == tuning.chosen("DIVA", "labelled", "paper") == {}
    for case in ("without-60", "unlabelled-60"):
        assert tuning.chosen("smoothed DIVA", case, "quick") == {"gamma_factor": 4.0, "smoothing": 0.05}
    assert "gamma × 4 for DIVA (labelled)" in tuning.EXPERIMENT.report(results)


def test_the_papers_budget_resumes_from_its_checkpoint(monkeypatch, tmp_path):
    monkeypatch.setattr(benchmarks, "rotated_mnist", lambda angles, part: made_up_digits(angles, part, 28))
    run, bench = runs.mnist("DA", 75, "paper", 0), Bench(tmp_path, step_limit=2)
    first = run.function(bench, **run.settings)
    progress = []
    monkeypatch.setattr(baselines, "reversal_ramp", lambda share: progress.append(share) or 0.0)
    assert run.function(bench, **run.settings) == first
    assert not any(progress)  # the second step was not taken again
    assert (run.steps, first["steps"], run.settings["augment"]) == (25_000, 2, False)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_kind_of_run_reaches_its_report_and_pictures(monkeypatch, tmp_path):
    # The figures are built but not rendered, which would take most of this file's time.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, dpi: Path(path).touch())
    listed = [
        runs.mnist("DIVA", 75, "quick", 0),
        runs.mnist("DIVA", 75, "quick", 0, augment=False),
        runs.mnist("DIVA", 75, "quick", 0, "without-60"),
        runs.malaria("DIVA", "C116P77", "quick", 0),
        runs.malaria("DA", "C116P77", "quick", 0, "unlabelled-C59P20"),
        *(runs.mnist_picture(picture, "quick", 0) for picture in fits.PICTURE_FITS),
        tuning.EXPERIMENT.runs("quick", [0])[0],
    ]
    bench = Bench(tmp_path, step_limit=2)
    rows = {run.key: run.settings | run.function(bench, **run.settings) for run in listed}
    assert {row["steps"] for row in rows.values()} == {2}
    assert len(list(tmp_path.glob("mnist-*.png"))) == len(list(tmp_path.glob("malaria-*.png"))) == 7
    for experiment in EXPERIMENTS[3:]:
        results = pd.DataFrame([rows[run.key] for run in experiment.runs("quick", [0]) if run.key in rows])
        report = experiment.report(results)
        assert "nan" not in report
        assert report == experiment.report(pd.read_csv(io.StringIO(results.to_csv(index=False))))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_runs_of_the_defaults_reach_their_report(monkeypatch, tmp_path):
    table = made_up_digits(defaults.TABLES["heart"], 0)
    monkeypatch.setattr(benchmarks, "heart", lambda: replace(table, x=table.x[:, 0, 1].astype(float)))
    bench, wanted = Bench(tmp_path, step_limit=2), {75, *defaults.TABLES["heart"]}
    listed = [run for run in defaults.EXPERIMENT.runs("quick", [1]) if run.settings["held_out"] in wanted]
    listed = [run for run in listed if run.settings.get("case", "labelled") == "labelled"]
    results = pd.DataFrame([run.settings | run.function(bench, **run.settings) for run in listed])
    report = defaults.EXPERIMENT.report(results)
    assert "| logistic regression | 100.0 |" in report and "a probe finds" in report and "nan" not in report


# Reports


def invented(name, score):
    """Results in which every measure of a run is `score(settings)`."""
    listed = BY_NAME[name].runs("quick", range(BY_NAME[name].seeds["quick"]))
    measures = ("same", "unseen", "auc")
    return pd.DataFrame([run.settings | dict.fromkeys(measures, score(run.settings)) for run in listed])


@pytest.mark.parametrize("name", ["rotated-mnist", "malaria"])
def test_reports_say_who_wins_and_give_no_mean_of_some_domains(name):
    report = BY_NAME[name].report
    results = invented(name, lambda run: {"plain": 99.0}.get(run["method"], 98.5))
    assert "Plain leads DIVA by 0.5" in report(results) and "DIVA ties with DA" in report(results)
    assert "98.5" not in report(results.head(2))


def test_a_lead_within_two_standard_errors_is_a_tie():
    index = pd.MultiIndex.from_product([["0", "15", "30"], [0]], names=["held_out", "seed"])
    rival = pd.Series(90.0, index)
    assert reporting.lead("A", rival + np.array([3, -1, 1]), "B", rival) == "A ties with B."
    assert reporting.lead("A", rival + np.array([3, 2, 1]), "B", rival) == "A leads B by 2.0 ± 0.6."
