"""Every layout of comparisons gives the same votes, and nothing doubtful is read."""

import io
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, comparisons_from_grades, read_comparisons
from unbraid.data.votes.reader import resolve_votes

INPUTS = Path(__file__).parents[2] / "fixtures" / "inputs"
EXPECTED = pd.read_csv(INPUTS / "expected.csv", dtype={"winner": str, "loser": str}, keep_default_na=False)


def rows(comparisons):
    return comparisons.to_frame().to_numpy().tolist()


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "votes.csv").write_text(text.replace("/", "\n"), encoding="utf-8")
        return read_comparisons(tmp_path / "votes.csv", **options)

    return read


@pytest.mark.parametrize(
    ("name", "options", "has"),
    [
        ("expected.csv", {}, "ties annotators order"),
        ("winner_loser.csv", {}, "annotators order"),
        ("chosen.csv", {}, "annotators order"),
        ("side.csv", {}, "ties annotators order"),
        ("winning_id.csv", {}, "annotators order"),
        ("arena.jsonl", {}, "ties annotators order"),
        ("counted.csv", {}, ""),
        ("spreadsheet.csv", {}, "annotators order"),
        ("signed.csv", {"left_wins": -1}, "ties annotators order"),
        ("headerless.txt", {"annotator": 0, "winner": 1, "loser": 2}, "annotators order"),
        ("wide.csv", {"layout": "wide"}, "ties annotators"),
        ("matrix.csv", {"layout": "matrix"}, ""),
    ],
)
def test_each_example_gives_the_expected_votes(name, options, has):
    expected = EXPECTED if "ties" in has else EXPECTED[~EXPECTED.tie]
    expected = expected if "annotators" in has else expected.drop(columns="annotator")
    arrange = list if "order" in has else sorted
    votes = read_comparisons(INPUTS / name, **options)
    assert arrange(rows(votes)) == arrange(expected.to_numpy().tolist())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("signed.csv", "left_wins="),
        ("headerless.txt", "winner= and loser="),
        ("wide.csv", "layout='wide'"),
        ("matrix.csv", "layout='matrix'"),
        ("bad_third_item.csv", "line 3: 'NA' is neither"),
    ],
)
def test_examples_that_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        read_comparisons(INPUTS / name)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("left,right,result/x,y,1/x,y,0/x,y,0.5", {"left_wins": 1}, "x>y y>x x=y"),
        ("left,right,result/x,y,+1.0/x,y,-1/x,y,0", {"left_wins": 1}, "x>y y>x x=y"),
        ("left,right,result/x,y,0/x,y,1/x,y,2", {"left_wins": 0, "tie": 2}, "x>y y>x x=y"),
        ("left,right,result/x,y,1/x,y,2", {"right_wins": 2}, "x>y y>x"),
        ("item_b,item_a,choice/y,x,A/y,x,b.", {}, "x>y y>x"),
        ("item_b,item_a,choice/y,x,A", {"left": "item_b", "right": "item_a"}, "x>y"),
        ("left,right,winner,loser/x,y,right,left", {}, "y>x"),
        ("left,right,winner,tie/x,y,x,no/x,y,,yes", {}, "x>y x=y"),
        ("left,right,winner/1,2,2/2,1,1", {"winner": "winner"}, "2>1 1>2"),
        ("winner,loser,result/x,y,win/x,y,draw", {}, "x>y x=y"),
        ("winner,loser,count/x,y,2.0/y,z,0/z,x,1e+00", {}, "x>y x>y z>x"),
        ("winner,loser/x,y", {"winner": 0, "loser": 1}, "x>y"),
        (
            "x;y;1,1,-1,1,0/x;y;1,1,1,1,1",
            {"left": 0, "right": 1, "outcome": 2, "left_wins": 1},
            "x>y x>y y>x x>y x=y" + " x>y" * 5,
        ),
        ("1,1/2,1", {"winner": 0, "loser": 1}, "1>1 2>1"),
        (
            "1;x;y;1,0/2;x;y;-1,1",
            {"left": 1, "right": 2, "outcome": 3, "left_wins": 1, "select": {0: 1}, "layout": "lists"},
            "x>y x=y",
        ),
    ],
)
def test_outcomes(read, text, options, expected):
    votes = rows(read(text, **options))
    assert " ".join(f"{winner}{'=' if tie else '>'}{loser}" for winner, loser, tie in votes) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("left,right,label/1,2,1/2,1,1", {}, "winner's id or stand for a side"),
        ("item_a,item_b,label/b,a,a/b,a,b", {}, "winner's id or stand for a side"),
        ("left,right,result/x,y,0/x,y,1/x,y,2", {"left_wins": 1}, "right_wins="),
        ("left,right,result/x,y,1/x,y,oops", {"left_wins": 1}, "line 3"),
        ("left,right,result/x,y,L/x,y,R", {"left_wins": "links"}, r"among the outcomes \['L', 'R'\]"),
        ("left;right;result/x;y;1,0/x;y;0,0", {"left_wins": 1}, "one number or two votes"),
        ("winner,loser/x,y/x,", {}, "line 3: 'loser' is empty"),
        ("winner,loser,count/x,y,1.000", {}, "line 2: the count"),
        ("winner,loser,count/x,y,1/x,y,1e+30", {}, "line 3.*limit"),
        ("winner,loser,worker,judge/x,y,a,b", {}, "annotator="),
        ("winner,loser/x,y", {"left_wins": 1}, "leave out left_wins="),
        ("winner,loser", {}, "no votes"),
        ("Details,Values,,/rater,left,right,winner/ann,x,y,left", {}, "the next row, give skip_lines=1"),
        ("older,younger/x,y/y,z", {"winner": 0, "loser": 1}, "header=True or header=False"),
        ("winner,loser,kind/x,y,colour", {"select": {"kind": "color"}}, "Did you mean 'colour'"),
        (",x,y/x,,1/z,2,", {"layout": "matrix"}, "line 3: 'z' has a row but no column"),
    ],
)
def test_doubtful_tables_are_refused(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_skipped_rows_are_counted_and_leave_no_items_behind():
    with pytest.warns(InputWarning, match="Skipped 1 corrupt row"):
        comparisons = read_comparisons(INPUTS / "bad_third_item.csv", skip_bad=True)
    assert comparisons.ids == ["007", "12"]
    assert "line 3" in comparisons.describe()


def test_pooling_criteria_is_reported(read):
    with pytest.warns(InputWarning, match="select="):
        assert len(read("criterion,winner,loser/colour,x,y/focus,y,x")) == 2


def test_selected_annotators_stay_annotators(read):
    votes = read("rater,winner,loser/ann,x,y/bob,y,x/cy,x,y", select={"rater": ["ann", "cy"]})
    assert votes.annotators == ["ann", "cy"]


@pytest.mark.parametrize("spelling", ["ANN", "ann.", "ａｎｎ"])
def test_two_spellings_of_an_annotator_are_reported(read, spelling):
    with pytest.warns(InputWarning, match="annotators: .* count as two"):
        assert len(read(f"rater,winner,loser/ann,x,y/{spelling},y,x").annotators) == 2


def test_a_matrix_may_be_a_dataframe_with_default_labels():
    assert rows(read_comparisons(pd.DataFrame([[0, 0], [1, 0]]), layout="matrix")) == [["1", "0", False]]


def test_votes_keep_ties_and_self_comparisons_in_order():
    frame = pd.read_csv(io.StringIO("winner,loser,tie\ni10,i2,False\ni2,i2,False\ni1,i10,True"))
    votes = resolve_votes(frame, None)
    assert votes.ids == ["i1", "i2", "i10"]
    assert votes.pairs.tolist() == [[2, 1], [1, 1], [0, 2]]
    assert votes.tie.tolist() == [False, False, True]


def test_unknown_ids_are_named_or_skipped():
    items = ["007.png", "12.png", "NA.png", "cafe.png"]
    with pytest.raises(InputError, match=r"winner_loser\.csv, line 4.*'café'.*Did you mean 'cafe\.png'"):
        resolve_votes(INPUTS / "winner_loser.csv", items)
    with pytest.warns(InputWarning, match="1 of 5 votes"):
        votes = resolve_votes(INPUTS / "winner_loser.csv", items, skip_unknown=True)
    assert votes.pairs.tolist() == [[0, 1], [2, 0], [0, 1], [1, 0]]
    assert [votes.annotators[code] for code in votes.annotator] == ["r1", "r1", "r2", "r3"]


def test_the_side_and_the_other_columns_follow_each_vote(read):
    comparisons = read("left,right,winner,count,task/x,y,right,2,t1/x,z,left,1,t2/y,x,tie,1,t3/y,x,left,1,t4")
    assert comparisons.right_won.tolist() == [True, True, False, False, False]
    with pytest.warns(InputWarning, match="1 of 5 votes"):
        votes = resolve_votes(comparisons, ["x", "y"], skip_unknown=True)
    assert votes.pairs.tolist() == [[1, 0]] * 4 and votes.right_won.tolist() == [True, True, False, False]
    assert votes.extra.to_dict() == {"task": {0: "t1", 1: "t1", 2: "t3", 3: "t4"}}
    wide = read("task,left,right,ann,bob/t1,x,y,left,right", layout="wide", ignore=["task"])
    assert wide.right_won.tolist() == [False, True] and wide.extra.task.tolist() == ["t1", "t1"]
    for sideless in (read("winner,loser/x,y"), read(",x,y/x,,1/y,2,", layout="matrix")):
        assert sideless.right_won is None and sideless.extra is None


def test_positions_imply_their_items():
    votes = resolve_votes([(2.0, 0.0)], None)
    assert (votes.ids, votes.pairs.dtype, votes.annotator) == (["0", "1", "2"], np.int64, None)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([], "no votes"),
        ([0, 1], "shape"),
        (None, "NoneType"),
        ([[0, 1], [1]], "every row"),
        ([[0, 1], [0, 2]], "row 1.*below 2"),
        ([[-1, 0]], "from 0"),
        ([[0.5, 1]], "whole numbers"),
        ([[np.nan, 1]], "whole numbers"),
        ([["a", "b"]], "DataFrame"),
        ([[True, False]], "positions"),
    ],
)
def test_bad_positions_are_refused(pairs, message):
    with pytest.raises(InputError, match=message):
        resolve_votes(pairs, ["a", "b"])


def test_grades_give_every_pair_that_differs_once():
    grades = pd.Series(["mild", "Severe", None, "mild", "none"], index=list("abcde"))
    drawn = comparisons_from_grades(grades, 5, random_state=0, order=["none", "mild", "severe"])
    assert sorted(winner + loser for winner, loser, _ in rows(drawn)) == ["ae", "ba", "bd", "be", "de"]
    with pytest.raises(InputError, match="order="):
        comparisons_from_grades(grades, 1, random_state=0)
    with pytest.raises(InputError, match="only 2 pairs"):
        comparisons_from_grades([1, 1, 2], 3, random_state=0)


def test_grades_are_drawn_uniformly_and_repeatably_from_billions_of_pairs():
    grades = np.arange(150_000) % 3
    drawn = rows(comparisons_from_grades(grades, 3000, random_state=1))
    kinds = Counter((grades[int(winner)], grades[int(loser)]) for winner, loser, _ in drawn)
    assert kinds == pytest.approx({(1, 0): 1000, (2, 0): 1000, (2, 1): 1000}, abs=100)
    assert drawn == rows(comparisons_from_grades(grades, 3000, random_state=1))


def public(path):
    root = os.environ.get("UNBRAID_DATA")
    if not root or not (Path(root) / Path(path).parts[0]).exists():
        pytest.skip(f"{path} is not under UNBRAID_DATA")
    return Path(root) / path


def test_fgnet_votes_mostly_prefer_the_older_face():
    path = public("fgnet.zip/fgnet/train_unvoted_age.txt")
    votes = read_comparisons(path, left=0, right=1, outcome=2, count=4, left_wins=-1).to_frame()
    assert len(votes) == 15_000
    assert 0.75 < (votes.winner.str[4:6] >= votes.loser.str[4:6]).mean() < 0.85


def test_readability_votes():
    votes = read_comparisons(public("readability/all_pair.txt"), annotator=0, winner=1, loser=2)
    assert (len(votes), len(votes.ids), len(votes.annotators)) == (12_728, 490, 624)
    assert "Self-comparisons: 2." in votes.describe()


def test_crowdpareto_vote_lists():
    path = public("crowdpareto.zip/crowdpareto/Raw_AMT_results.txt")
    columns = {"left": 1, "right": 2, "outcome": 3, "left_wins": 1}
    with pytest.raises(InputError, match="line 14847"):
        read_comparisons(path, **columns)
    with pytest.warns(InputWarning, match="Skipped 1 corrupt row"):
        assert len(read_comparisons(path, **columns, select={0: 2}, skip_bad=True).ids) == 100
