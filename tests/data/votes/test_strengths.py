"""Weights, grades, probabilities, covariates, and tables that are only partly filled in."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, read_comparisons
from unbraid.data.votes.covariates import read_covariates
from unbraid.data.votes.reader import resolve_votes

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")


def pairs(**columns):
    return pd.DataFrame({"left": "x", "right": "y", **columns})


def signed(votes):
    return np.where(votes.right_won, -votes.grade, votes.grade).tolist()


def test_a_weight_column_is_used_and_follows_its_votes():
    votes = read_comparisons(FAULTS / "weights.csv")
    assert votes.weight.tolist() == votes.to_frame()["weight"].tolist() == [1, 1, 50]
    assert resolve_votes(votes.take(np.array([2, 0])), None).weight.tolist() == [50, 1]
    assert "1 to 50" in votes.describe()
    assert read_comparisons(FAULTS / "weights.csv", ignore="weight").weight is None
    table = pairs(winner="left", w=["0,5", "0", "2"], count=[2, 1, 1])
    assert read_comparisons(table, weight="w").weight.tolist() == [0.5, 0.5, 2]
    assert read_comparisons(pairs(winner="left", weight=["heavy", "light"])).weight is None


WORDS = ["much better", "Better", "about the same", "worse", "much worse"]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([-3, 0, 1, 3], {"left_wins": 3}, [-3, 0, 1, 3]),
        ([-3, 0, 1, 3], {"left_wins": -1}, [3, 0, -1, -3]),
        ([-2, 1], {"left_wins": [-2, -1], "right_wins": [1, 2]}, [2, -1]),
        ([1, 4, 5, 7], {"left_wins": 1, "tie": 4}, [3, 0, -1, -3]),
        ([1, 4, 5], {"left_wins": 1, "right_wins": 7}, [3, 0, -1]),
        ([1, 3, 4, 6], {"left_wins": 6, "right_wins": 1}, [-3, -1, 1, 3]),
        (WORDS, {"left_wins": "much better"}, [2, 1, 0, -1, -2]),
        (WORDS, {"right_wins": "better"}, [-2, -1, 0, 1, 2]),
        (["Left is much better", "right a bit better", "tie", "left worse"], {}, [3, -1, 0, -2]),
        (
            ["gut", "super", "egal", "mies"],
            {"left_wins": ["gut", "super"], "right_wins": "mies", "tie": "egal"},
            [1, 2, 0, -1],
        ),
    ],
)
def test_grades_take_their_direction_from_words_or_the_user(values, options, expected):
    votes = read_comparisons(pairs(rating=values), grade="rating", **options)
    assert signed(votes) == expected
    assert votes.tie.tolist() == [grade == 0 for grade in expected]
    assert votes.to_frame()["winner"].tolist() == ["y" if grade < 0 else "x" for grade in expected]


def test_phrases_that_name_a_side_need_no_arguments():
    table = pd.DataFrame(
        {"model_a": "x", "model_b": "y", "verdict": ["A>>B", "B>A", "A=B", "Model B much better"]}
    )
    assert signed(read_comparisons(table)) == [2, -1, 0, -2]


def test_a_grade_beside_the_winner_is_the_size_of_the_win():
    table = pairs(winner=["left", "right", "tie"], by=["slightly", "much", ""])
    assert signed(read_comparisons(table, outcome="winner", grade="by")) == [1, -2, 0]
    votes = read_comparisons(pairs(rating=[-3, 0, 1]), grade="rating", left_wins=1)
    assert read_comparisons(votes.to_frame(), grade="grade").to_frame().equals(votes.to_frame())


def test_lists_of_codes_still_give_plain_votes():
    assert read_comparisons(FAULTS / "graded.csv", left_wins=[-2, -1], right_wins=[1, 2]).grade is None


@pytest.mark.parametrize(("column", "options"), [("p_left", {}), ("judged", {"probability": "judged"})])
def test_a_probability_gives_the_likelier_side(column, options):
    votes = read_comparisons(pairs(**{column: [0.9, 0.5, 0.2, 0.0]}), **options)
    assert votes.probability.tolist() == [0.9, 0.5, 0.8, 1.0]
    assert votes.right_won.tolist() == [False, False, True, True]
    assert not votes.tie.any()
    tied = read_comparisons(pairs(**{column: [0.2, 0.2]}, tie=[True, False]), **options)
    assert tied.probability.tolist() == [0.5, 0.8]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"g": [-3, 2]}, {"grade": "g"}, "do not say which side won.*left_wins="),
        ({"g": WORDS}, {"grade": "g"}, "'much better', 'Better'.*do not say which side won"),
        ({"result": WORDS}, {}, "do not say which side won"),
        ({"g": [1, 7]}, {"grade": "g", "left_wins": 1}, "tie="),
        ({"g": [1, 9]}, {"grade": "g", "left_wins": 1, "right_wins": 7}, "row 1: '9' is not among"),
        ({"g": [-1, 99]}, {"grade": "g", "left_wins": 1}, "row 1: '99' is not among"),
        ({"g": [-1, 1.5]}, {"grade": "g", "left_wins": 1}, "row 1: '1.5' is not among"),
        ({"g": [-1, 2]}, {"grade": "g", "left_wins": 1, "right_wins": 2}, "opposite sides"),
        ({"result": [-3, -1, 2]}, {"left_wins": -3}, "grade="),
        ({"p": [0.3, 70]}, {"probability": "p"}, "row 1: '70' is not a probability"),
        ({"p": [0.3], "r": "left"}, {"probability": "p", "outcome": "r"}, "just one of these"),
        ({"winner": "left", "weight": [1, -2]}, {}, "row 1: the weight '-2'"),
        ({"winner": "left", "weight": [1, None]}, {}, "row 1: the weight ''"),
        ({"winner": ["", ""]}, {}, "no votes yet"),
    ],
)
def test_unclear_strengths_are_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        read_comparisons(pairs(**columns), **options)


def test_a_partly_filled_table_of_suggestions_gives_its_votes(tmp_path):
    (tmp_path / "next.csv").write_text("left,right,winner\nu,v,\nx,y,left\nx,z,z\nw,x,\ny,z,tie\nz,x,Right\n")
    with pytest.warns(InputWarning, match="Left out 2 row.*line 2"):
        votes = read_comparisons(tmp_path / "next.csv")
    expected = [["x", "y", False], ["z", "x", False], ["y", "z", True], ["x", "z", False]]
    assert votes.to_frame().to_numpy().tolist() == expected
    assert read_comparisons(tmp_path / "next.csv", tie=["", "tie"]).tie.sum() == 3


def test_a_range_selects_dates_or_numbers():
    table = pairs(
        winner="left", day=["2015-12-31", "2016-01-01", "2023-12-31", "2024-01-01"], k=[2, 9, 10, 11]
    )
    assert read_comparisons(table, select={"day": "2016..2023"}).lines.tolist() == [1, 2]
    assert read_comparisons(table, select={"k": "9.5.."}).lines.tolist() == [2, 3]
    assert read_comparisons(table, select={"k": "..9", "day": "2016.."}).lines.tolist() == [1]
    slashes = table.assign(day=table["day"].str.replace("-", "/"))
    assert read_comparisons(slashes, select={"day": "2016..2023-12-31"}).lines.tolist() == [1, 2]
    with pytest.raises(InputError, match="row 0: a range needs numbers, or dates"):
        read_comparisons(table.assign(day="01/02/2024"), select={"day": "2016..2023"})


def test_covariates_are_numbers_flags_differences_or_values():
    extra = pd.DataFrame({"home": ["Yes", "no"], "a": ["1,5", "4"], "b": [1, 1], "neutral": [False, True]})
    names, values = read_covariates(extra, ["Home", ("a", "b"), "neutral=false"])
    assert names == ["home", "a - b", "neutral=false"]
    assert values.tolist() == [[1, 0.5, 1], [0, 3, 0]]
    assert np.array_equal(read_covariates(extra, names)[1], values)
    assert read_covariates(extra, "b", allow_constant=True)[1].tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("cells", "covariate", "message"),
    [
        (["1", ""], "c", "row 1: the covariate 'c' is missing"),
        (["1", "1"], "c", "'c' is 1 in every row"),
        (["1", "2", "x2"], "c", "row 2: 'x2' in column 'c' is not a number"),
        (["clay", "grass"], "c", "row 0: the covariate 'c' is 'clay'.*'c=clay'"),
        (["1", "2"], "d", "no column 'd'"),
        (["1", "2"], ("c", "c", "c"), "a pair of headers"),
    ],
)
def test_bad_covariates_are_refused(cells, covariate, message):
    with pytest.raises(InputError, match=message):
        read_covariates(read_comparisons(pairs(winner="left", c=cells)), [covariate])
