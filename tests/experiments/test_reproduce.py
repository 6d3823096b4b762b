"""The experiments' machinery, and ROVAE's protocols cut short on made-up data."""

import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unbraid import InputError
from unbraid.data import benchmarks, read_comparisons
from unbraid.experiments import catalogue, protocol, rovae, runner
from unbraid.experiments.protocol import Experiment, Run
from unbraid.experiments.rovae import clinical, crowds, factors, scanners, simulated_studies
from unbraid.experiments.tables import by_measure, markdown


def square(bench, x, seed):
    if (bench.folder.parents[1] / f"fail-{x}").exists():
        raise RuntimeError("cut off")
    (bench.folder / f"picture-{x}.png").write_bytes(b"png")
    return {"y": np.float32(x**2 + seed), "call": np.random.default_rng().random()}


@pytest.fixture
def squares(monkeypatch):
    experiment = Experiment(
        "squares",
        "Squares",
        "The method.",
        lambda budget, seeds: [Run(square, {"x": x, "seed": seed}) for x in (2, 3) for seed in seeds],
        lambda results: markdown(by_measure(results, "x", {"y": "Square"})),
    )
    monkeypatch.setitem(catalogue.EXPERIMENTS, "squares", experiment)


def test_a_run_announces_its_time_resumes_and_reports(squares, tmp_path, capsys):
    (tmp_path / "fail-3").touch()
    with pytest.raises(RuntimeError, match="cut off"):
        catalogue.reproduce("squares", output=tmp_path, device="cpu")
    assert "6 of 6 runs to do, about 12 min" in capsys.readouterr().out
    before = catalogue.reproduce("squares", output=tmp_path, dry_run=True)
    assert "3 of 6 runs to do" in capsys.readouterr().out

    (tmp_path / "fail-3").unlink()
    results = catalogue.reproduce("squares", output=tmp_path, device="cpu")
    assert results["call"][:3].tolist() == before["call"].tolist()
    assert "| 3 | 10.00 ± 0.58 |" in (tmp_path / "squares-quick/report.md").read_text(encoding="utf-8")
    assert {"seed", "hardware", "versions", "commit"} <= set(
        pd.read_csv(tmp_path / "squares-quick/results.csv")
    )
    assert (tmp_path / "squares-quick/picture-3.png").read_bytes() == b"png"


def test_only_selects_runs_and_bad_choices_are_named(squares, tmp_path):
    results = catalogue.reproduce("squares", output=tmp_path, only=["x=3", "seed=0,2"])
    assert results["y"].tolist() == [9, 11]
    for arguments, message in [
        ({"only": ["z=1"]}, "'x', 'seed'"),
        ({"only": ["x=4"]}, "'2', '3'"),
        ({"budget": "paper"}, "'quick'"),
        ({"backend": "threading"}, "cannot run fits"),
        ({"backend": "nothing"}, "not available"),
    ]:
        with pytest.raises(InputError, match=message):
            catalogue.reproduce("squares", output=tmp_path, **arguments)


@pytest.fixture
def made_up_sets(monkeypatch, toy):
    random = np.random.default_rng(0)
    faces = benchmarks.FactorSet(np.uint8(255 * toy.images[:, None]), toy.t, np.arange(60) // 3)
    for name in factors.LOADERS.values():
        monkeypatch.setattr(benchmarks, name, lambda size=32: faces)
    votes = toy.votes.astype(str)
    monkeypatch.setattr(benchmarks, "readability", lambda: (votes, pd.Series(toy.t).rename(index=str)))
    table = pd.DataFrame(random.random((60, 4)), columns=["age", "bili", "albumin", "protime"])
    monkeypatch.setattr(benchmarks, "pbc", lambda: (table, pd.Series(toy.y), None))
    knees = replace(faces, t=toy.y)
    monkeypatch.setattr(benchmarks, "knees", lambda: {"train": knees, "test": knees})
    monkeypatch.setattr(benchmarks, "llmfao", lambda: read_comparisons(toy.sided_votes()))
    texts = pd.DataFrame(toy.features).rename(index=str)
    monkeypatch.setattr(benchmarks, "reviews", lambda: (texts, votes, pd.Series(toy.t, texts.index)))
    monkeypatch.setattr(crowds, "MINILM", None)
    games = read_comparisons(toy.sided_votes().assign(neutral=lambda table: table.index % 2))
    monkeypatch.setattr(benchmarks, "football", lambda first, last: games)
    choices = simulated_studies.simulated_choices(
        pd.Series(toy.t[:10]).rename(index=str), "best-worst of four", random
    )
    judged = replace(choices, annotator=np.arange(50) % 2, annotators=["researcher_1", "turker_1"])
    monkeypatch.setattr(benchmarks, "wmt13", lambda: {"train": judged, "test": judged})
    monkeypatch.setattr(benchmarks, "ruddit", lambda: choices)


@pytest.mark.parametrize("experiment", rovae.EXPERIMENTS, ids=lambda experiment: experiment.name)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_experiment_runs_and_reports(experiment, made_up_sets, tmp_path):
    offline = [
        replace(run, settings=run.settings | {"encoder": None}) if experiment is rovae.HARD_FACTOR else run
        for run in experiment.runs("quick", [0])
        if run.settings.get("encoder", "compact") == "compact" or experiment is rovae.HARD_FACTOR
        if not run.settings.get("method", "").startswith(("choix", "crowd-kit", "NumPyro"))
    ]
    runs = offline[:: max(len(offline) // 3, 1)]
    runner.execute(runs, tmp_path, "cpu", step_limit=6)
    results = runner.results_of(runs, tmp_path)
    assert len(results) == len(runs)
    assert "| --- |" in catalogue.describe(experiment, results)
    if experiment.plot:
        experiment.plot(results, tmp_path)
        assert list(tmp_path.glob("*.png"))


def test_tuning_never_sees_the_test_split(made_up_sets):
    test = factors.split_of("Yale")[1]
    for part in factors.split_of("Yale", "validation"):
        assert not set(part.group) & set(test.group)
    assert {run.settings["split"] for run in rovae.TUNING.runs("quick", [0])} == {"validation"}
    run = factors.run("Yale", "ROVAE", 1.0, 0)
    assert run.key != replace(run, settings=run.settings | {"split": "validation"}).key


def test_the_noise_report_says_who_wins_and_where_the_papers_claim_fails():
    results = pd.DataFrame([run.settings for run in rovae.NOISE.runs("quick", [0])]).query(
        "dataset == 'Yale'"
    )
    results["r2"] = np.where((results["method"] == "ROVAE") & (results["level"] != 0.3), 0.6, 0.5)
    rising, falling = (
        rovae.NOISE.report(results.assign(mig=0.2, ignored=k * results["level"])) for k in (1, -1)
    )
    assert "holds in 7 of 8 cases, and fails on Yale at share flipped 0.3." in rising
    assert "flipped holds on Yale" in rising and "flipped fails on Yale" in falling


def test_the_grade_as_a_predictor_has_a_known_r2(toy):
    measures = pd.DataFrame({"steps": 2.0 * toy.y})
    measures.loc[0] = np.nan
    assert clinical.clinical_protocol(toy.features, toy.y, measures, clinical.GRADE) == {"r2 steps": 1.0}
    with pytest.raises(InputError, match="not withheld"):
        clinical.clinical_protocol(measures, toy.y, measures)


def test_the_simulated_scanners():
    random, t = np.random.default_rng(0), np.arange(4000.0)
    for correlation, share in ((0.0, 0.25), (0.8, 0.85)):
        lowest = scanners.assign_scanners(t, correlation, random)[:1000]
        assert np.mean(lowest == "clean") == pytest.approx(share, abs=0.04)


def test_a_result_names_its_commit_and_says_if_the_code_was_changed(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", "-C", tmp_path, *identity, *arguments], text=True)

    assert runner.commit(tmp_path) == ""
    (tmp_path / "code.py").write_text("a = 1")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    (tmp_path / "results.csv").write_text("a")
    head = git("rev-parse", "HEAD")[:12]
    assert runner.commit(tmp_path) == head
    (tmp_path / "code.py").write_text("a = 2")
    assert runner.commit(tmp_path) == f"{head}-dirty"


@pytest.mark.parametrize("path", sorted(protocol.RESULTS.glob("*.csv")), ids=lambda path: path.stem)
def test_each_recorded_row_names_its_commit(path):
    assert protocol.recorded(path.stem)["commit"].fillna("").str.match("[0-9a-f]{7}").all()
