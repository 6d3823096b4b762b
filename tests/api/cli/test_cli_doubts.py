"""Python and the command line treat doubtful inputs alike, each in its own words."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import command

import unbraid
from unbraid import InputError, InputWarning

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in FAULTS.iterdir():
        Path(path.name).write_bytes(path.read_bytes())


@pytest.mark.parametrize(
    ("name", "word", "classes", "warning"),
    [
        ("unknown_label.csv", None, ["B", "T", "Unknown"], "give unlabelled='Unknown'"),
        ("unknown_label.csv", "Unknown", ["B", "T"], None),
        ("unlabeled_word.csv", None, ["B", "T"], "'Unlabeled' counts as no label"),
    ],
)
def test_the_word_for_no_label(diva, recwarn, name, word, classes, warning):
    table = pd.read_csv(name, index_col="id")
    X = table[["g1", "g2", "g3"]]
    classifier = diva(unlabelled=word).fit(X, table.label, table.domain)
    said = [str(entry.message) for entry in recwarn if entry.category is InputWarning]
    assert classifier.classes_.tolist() == classes
    assert warning in said[0] if warning else not said
    known = table.label.isin(classes)
    assert classifier.score(X, table.label) == np.mean(classifier.predict(X[known]) == table.label[known])

    flag = f"--unlabelled {word}" if word else ""
    result = command(f"fit diva {name} {name} {flag} --steps 1 --validation-fraction 0 -o run")
    assert unbraid.load("run/model").classes_.tolist() == classes
    assert result.err.count("give --unlabelled Unknown") == (len(classes) == 3)


def test_measurements_are_refused_and_ordered_categories_keep_their_order(diva, toy):
    with pytest.raises(InputError, match=r"classes .* look like measurements"):
        diva().fit(toy.features, toy.t)
    with pytest.raises(InputError, match=r"domains .* look like measurements"):
        diva().fit(toy.features, toy.y, toy.t)
    stages, sizes = ["mild", "moderate", "grave"], ["small", "large"]
    y = pd.Series(pd.Categorical.from_codes(toy.y, stages, ordered=True))
    classifier = diva().fit(
        toy.features, y, pd.Categorical.from_codes(np.arange(60) % 2, sizes, ordered=True)
    )
    assert (classifier.classes_.tolist(), classifier.domains_.tolist()) == (stages, sizes)


def test_one_extreme_cell_does_not_wreck_a_ranking(rovae):
    with pytest.warns(InputWarning, match="line 5 .* 1e\\+12 in column 'a'"):
        scores = rovae(max_steps=100).fit("outlier_items.csv", "outlier_votes.csv").scores().score
    votes = pd.read_csv("outlier_votes.csv")
    assert np.mean(scores[votes.winner].to_numpy() > scores[votes.loser].to_numpy()) > 0.8
    assert scores.abs().max() < 2 * scores.drop("i3").abs().max()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("graded.csv --left-wins=-2,-1 --right-wins 1,2", "6 vote(s)"),
        ("match_scores.csv --left-score home_score --right-score away_score", "'Elm' beats 'Fir'"),
        ("win_counts.csv", "30 vote(s)"),
        ("onehot_ties.csv --outcome winner_model_a --left-wins 1", "--ignore winner_model_b"),
        ("headerless_list.txt --id 0 --label 1", "4 item(s), 0 unlabelled"),
    ],
)
def test_flags_and_advice(line, said):
    result = command(f"inspect {line}")
    assert said in result.out + result.err
