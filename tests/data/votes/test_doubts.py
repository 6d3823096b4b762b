"""Layouts in which a vote is easily misread: each gives the right votes, or says what is in doubt."""

from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, read_comparisons

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")


@pytest.fixture
def read(tmp_path):
    """The votes of a fixture, or of a text with / for its line ends, as `a>b` and `a=b`."""

    def read(source, **options):
        path = FAULTS / source
        if "," in source:
            path = tmp_path / "votes.csv"
            path.write_text(source.replace("/", "\n"), encoding="utf-8")
        votes = read_comparisons(path, **options).to_frame()
        return " ".join(f"{vote.winner}{'=' if vote.tie else '>'}{vote.loser}" for vote in votes.itertuples())

    return read


SCORES = {"left_score": "home_score", "right_score": "away_score"}
GRADED = {"left_wins": [-2, -1], "right_wins": [1, 2]}


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("onehot_ties.csv", {}, "elm>fir elm=oak oak>fir oak=elm"),
        ("a,b,a_won,b_won,draw/x,y,FALSE,TRUE,FALSE/x,y,FALSE,FALSE,TRUE", {}, "y>x x=y"),
        ("win_columns.csv", {}, "elm>fir elm>oak oak>fir"),
        ("left,right,for,against/x,y,2,/x,z,0,1", {"left_count": 2, "right_count": "against"}, "x>y x>y z>x"),
        ("match_scores.csv", SCORES, "Elm>Fir Fir=Oak Elm>Oak"),
        ("x,y,9,10/x,z,1.5,-2", {"left": 0, "right": 1, "left_score": 2, "right_score": 3}, "y>x x>z"),
        ("graded.csv", GRADED, "a>b a>c b=c a>c a>b c>d"),
        ("a,b,vote/x,y,A++/x,y,A+/x,y,B+", {"left_wins": ["A+", "A++"], "right_wins": "B+"}, "x>y x>y y>x"),
        ("r_na_rows.csv", {}, "1>2 2>3 1>3"),
        ("winner,loser,judge/NA,x,NA/NA,NA,NA", {"known_ids": "NA"}, "NA>x"),
        ("left,right,result/x,y,d/x,y,k", {"left_wins": "d", "right_wins": "k"}, "x>y y>x"),
        ("left,right,result/x,y,yes/x,y,No", {"left_wins": "yes"}, "x>y y>x"),
        ("winner,loser,winner_age,loser_age/x,y,20,30/y,x,31,21", {}, "x>y y>x"),
    ],
)
def test_ordinary_layouts_need_no_warning(read, source, options, expected):
    assert read(source, **options) == expected


def test_two_count_columns(read):
    votes = Counter(read("win_counts.csv").replace(".jpg", "").split())
    assert votes == {"a>b": 7, "b>a": 2, "a=b": 1, "a>c": 9, "c>a": 1, "b>c": 3, "c>b": 4, "b=c": 3}


def test_single_votes_and_scores_have_sides_and_tallies_have_none():
    assert read_comparisons(FAULTS / "onehot_ties.csv").right_won.tolist() == [False, False, True, False]
    assert read_comparisons(FAULTS / "match_scores.csv", **SCORES).right_won.tolist() == [False, False, True]
    assert read_comparisons(FAULTS / "win_counts.csv").right_won is None


@pytest.mark.parametrize(
    ("source", "options", "warning", "expected"),
    [
        (
            "onehot_ties.csv",
            {"outcome": "winner_model_a", "left_wins": 1},
            "part of the outcome: 'winner_model_b'",
            "elm>fir elm=oak oak>fir oak=elm",
        ),
        ("winner,loser,wins,losses/x,y,1,0/x,z,1,4", {}, "part of the outcome: 'losses'", "x>y x>z"),
        ("win_columns.csv", {"layout": "wide", "left_wins": 1}, "not annotators", "elm>fir elm>oak oak>fir"),
        ("a,b,p,q/x,y,1,0/x,z,1,0/y,z,0,1", {"layout": "wide", "left_wins": 1}, "left_count=", None),
        ("left,right,result/x,y,1/x,y,0", {"right_wins": 1}, "'0' .* left wins.*left_wins=0", "y>x x>y"),
        ("nbsp.csv", {}, r"'red fox' and 'red\\xa0fox' count as two", None),
        ("winner,loser/owl,fox/o\u00adwl,fox", {}, r"'owl' and 'o\\xadwl' count as two", None),
        (",x,y/x,4,1/y,2,-", {"layout": "matrix"}, r"1 cell\(s\) on the diagonal", "x>y y>x y>x"),
    ],
)
def test_what_was_settled_is_said(read, source, options, warning, expected):
    with pytest.warns(InputWarning) as caught:
        votes = read(source, **options)
    assert pd.Series([str(entry.message) for entry in caught]).str.contains(warning).any()
    assert expected in (None, votes)


def test_the_diagonal_of_a_matrix_is_left_out_and_counted():
    with pytest.warns(InputWarning, match=r"3 cell\(s\) on the diagonal"):
        votes = read_comparisons(FAULTS / "matrix_diagonal.csv", layout="matrix")
    assert len(votes) == 134 and "Self-comparisons: 0" in votes.describe()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("soft_preference.json", {}, "record 1.*probability=.*grade="),
        ("soft_preference.json", {"left_wins": 1, "right_wins": 2}, "round them"),
        (
            "left,right,result/x,y,1/x,y,0.8/x,y,0.31/x,y,0.1",
            {"left_wins": 1},
            "line 3.*probability=.*grade=",
        ),
        ("left,right,result/x,y,d/x,y,timeout", {"left_wins": "d"}, "line 3: .*'timeout'.*right_wins="),
        ("match_scores.csv", {}, "left_score= and right_score="),
        ("match_scores.csv", {"left_score": "home_score"}, "left_score= and right_score="),
        ("home,away,home_score,away_score/x,y,1,0/x,z,,2", SCORES, "line 3: a score is missing"),
        ("graded.csv", {"left_wins": [-2, -1]}, "right_wins="),
        ("graded.csv", {"left_wins": [-2, 1], "right_wins": [1, 2]}, "must be different"),
        ("win_columns.csv", {"left_wins": 0}, "leave out left_wins="),
        ("left,right,winner1,winner2/x,y,1,2/x,z,2,2", {}, "layout='wide'"),
    ],
)
def test_refusals_lead_to_the_remedy(read, source, options, message):
    with pytest.raises(InputError, match=message):
        read(source, **options)
