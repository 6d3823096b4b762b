"""Whole studies on the command line: a first design, groups, covariates, grades and choices."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import refused, skip_drawing, succeeds, write_inputs

import unbraid

TRUTH = pd.Series(np.linspace(-2, 2, 12), [f"item {k:02}" for k in range(12)])
QUICK = "--validation-fraction 0 --seed 0 -o run"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)
    pd.DataFrame({"id": TRUTH.index, "prompt": ["p", "q"] * 6}).to_csv("items.csv", index=False)


def report():
    return " ".join(Path("run/report.html").read_text(encoding="utf-8").split())


def games(n=400):
    random = np.random.default_rng(0)
    sides = np.array([random.choice(TRUTH.index, 2, replace=False) for _ in range(n)])
    table = pd.DataFrame(sides, columns=["left", "right"]).assign(home=random.integers(2, size=n))
    lead = TRUTH[table["left"]].to_numpy() - TRUTH[table["right"]].to_numpy()
    return table, lead + random.logistic(size=n)


def test_a_study_goes_from_a_list_of_items_to_its_second_round():
    succeeds("suggest items.csv --within prompt -n 20 -o first.csv")
    first = pd.read_csv("first.csv")
    assert list(first) == ["left", "right", "outcome"] and first["outcome"].isna().all()
    first["outcome"] = np.where(first["left"] > first["right"], "left", "right")
    first.to_csv("first.csv", index=False)
    with Path("items.csv").open("a") as file:
        file.write("late,q\n")

    result = succeeds(f"fit rovae first.csv --items items.csv --within prompt {QUICK}")
    scores = pd.read_csv("run/scores.csv", index_col="item")
    assert scores.groupby("group")["rank"].max().to_dict() == {"p": 6, "q": 7}
    assert scores["std"].idxmax() == "late" and "could stand anywhere" in report()
    separation = f"{unbraid.load('run').separation_:.2f}"
    assert f"Separation: {separation}" in result.out and f"<strong>{separation}</strong>" in report()
    assert "more votes would raise it" in report() and "Inference by ep" in report()

    succeeds("suggest run --items items.csv --within prompt -n 10 -o second.csv")
    succeeds("suggest run -n 10 -o remembered.csv")
    for name in ("second.csv", "remembered.csv", "run/suggestions.csv"):
        pairs = pd.read_csv(name)
        assert list(pairs) == ["left", "right", "outcome"] and pairs["outcome"].isna().all()
        assert pairs["left"].map(scores["group"]).equals(pairs["right"].map(scores["group"]))
    both = pd.concat([first, pd.read_csv("second.csv")])[["left", "right"]]
    assert len({frozenset(pair) for pair in both.to_numpy()}) == 30


def test_images_get_a_first_design_and_a_group_is_no_feature(toy):
    write_inputs(Path(), toy)
    succeeds("suggest images -o first.csv")
    assert pd.read_csv("first.csv")[["left", "right"]].stack().nunique() == 60
    pd.read_csv("features.csv").assign(patient=np.arange(60) // 3).to_csv("visits.csv", index=False)
    succeeds(f"fit rovae visits.csv votes.csv --groups patient --steps 3 {QUICK}")
    ranker = unbraid.load("run")
    assert ranker.inputs_.preprocessor.feature_names == ["a", "b", "c"]
    assert not np.ptp(ranker.posterior_.features.folds.reshape(20, 3), axis=1).any()
    succeeds(f"fit rovae images votes.csv --items visits.csv --groups patient --steps 2 {QUICK} --overwrite")


def test_a_covariate_gets_its_effect_in_a_file_and_in_the_report():
    table, lead = games()
    table.assign(outcome=np.where(lead + 1.5 * table["home"] > 0, "left", "right")).to_csv(
        "games.csv", index=False
    )
    result = succeeds("fit rovae games.csv --covariate home -o run")
    effects = pd.read_csv("run/effects.csv", index_col="covariate")
    pd.testing.assert_frame_equal(effects, unbraid.load("run").effects(), check_dtype=False)
    assert effects.loc["home", "low"] > 0 and "Effect of home" in result.out and "the left item" in report()


def test_grades_and_choices_are_fitted():
    table, lead = games(200)
    table.assign(rating=np.clip(lead.round(), -3, 3).astype(int)).to_csv("grades.csv", index=False)
    succeeds(f"fit rovae grades.csv --grade rating --left-wins 3 {QUICK}")
    assert pd.read_csv("run/scores.csv", index_col="item")["score"].corr(TRUTH) > 0.9

    random = np.random.default_rng(0)
    shown = np.array([random.choice(TRUTH.index, 4, replace=False) for _ in range(80)])
    seen = TRUTH[shown.ravel()].to_numpy().reshape(-1, 4) + random.gumbel(size=shown.shape)
    table = pd.DataFrame(shown, columns=list("wxyz")).assign(pick=shown[np.arange(80), seen.argmax(1)])
    table.to_csv("choices.csv", index=False)
    succeeds("fit rovae choices.csv --shown w,x,y,z --best pick --seed 0 -o run --overwrite")
    assert pd.read_csv("run/scores.csv", index_col="item")["score"].corr(TRUTH) > 0.8
    assert pd.read_csv("run/trust.csv")["winner"].tolist() == table["pick"].tolist()
    assert "80 choices among several" in report() and "Inference by ep" in report()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit rovae games.csv --covariate rain -o run", "'rain'"),
        ("fit rovae games.csv --covariate gap -o run", "games.csv, line 4: the covariate 'gap' is missing"),
        ("fit rovae games.csv --covariate year -o run", "in every row"),
        ("fit rovae games.csv --within prompt -o run", "Give it as --items"),
        ("fit rovae games.csv --items items.csv --groups prompt -o run", "--groups needs ITEMS"),
        ("fit rovae games.csv --items few.csv -o run", "no item has the id"),
        ("suggest games.csv -o next.csv", "which column holds the ids"),
        ("suggest few.csv --within prompt -o next.csv", "line 3: the group 'prompt' is missing"),
        ("suggest items.csv -n 67 -o next.csv", "more than the 66 pairs"),
        ("suggest items.csv -o games.csv", "--overwrite"),
        ("suggest items.csv -o items.csv --overwrite", "is an input"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(line, message):
    table = games(20)[0].assign(outcome="left", year=2020, gap=["1", "2", ""] + ["3"] * 17)
    table.to_csv("games.csv", index=False)
    Path("few.csv").write_text("id,prompt\nitem 00,p\nitem 01,\n")
    assert message in refused(line)
    assert sorted(path.name for path in Path().iterdir()) == ["few.csv", "games.csv", "items.csv"]
