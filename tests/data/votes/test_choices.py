"""Choices among several items, in each layout."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, read_choices, read_comparisons

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")
ABC = {"items": ["a", "b", "c"]}


@pytest.fixture
def read(tmp_path):
    """The choices of a fixture, or of a text with / for its line ends."""

    def read(source, **options):
        path = FAULTS / source
        if "," in source:
            path = tmp_path / "answers.csv"
            path.write_text(source.replace("/", "\n"), encoding="utf-8")
        return read_choices(path, **options)

    return read


def written(choices):
    """Each item shown with its rank, and / between answers."""
    rows = zip(choices.shown, choices.rank, strict=True)
    return "/".join(
        " ".join(f"{choices.ids[i]}{r}" for i, r in zip(*row, strict=True) if i >= 0) for row in rows
    )


@pytest.mark.parametrize(
    ("source", "options", "kind", "expected"),
    [
        ("one_of_three.csv", {}, "best", "elm0 fir1 oak1/fir1 oak0 yew1"),
        ("best_worst.csv", {}, "best-worst", "elm0 fir1 oak1 yew2/elm1 fir0 oak1 ash2"),
        ("best_worst.csv", {"worst": "WorstItem"}, "worst", "elm0 fir0 oak0 yew1/elm0 fir0 oak0 ash1"),
        ("a,b,c,best/x,y,z,b/x,,z,c", ABC, "best", "x1 y0 z1/x1 z0"),
        ("item1,item2,item3,best,worst/x,y,z,3,1/x,y,NA,1,2", {}, "best-worst", "x2 y1 z0/x0 y2"),
        ("item1,item2,item3,best/7,1,9,1/3,8,2,8", {}, "best", "71 10 91/31 80 21"),
        ("model_a,model_b,model_c,winner/x,y,z,C/x,y,z,model_a", {}, "best", "x1 y1 z0/x0 y1 z1"),
        ("a,b,c,p,q,r/x,y,z,5,2,2/x,y,,1,2,", ABC | {"ranks": [3, 4, 5]}, "ranks", "x1 y0 z0/x0 y1"),
        ("system1Id,system2Id,system2rank,system1rank/x,y,1,3", {}, "ranks", "x1 y0"),
        ("best,item10,item2,item1/y,z,y,x", {}, "best", "x1 y0 z1"),
        ("x,y,z/2,3,1/1,1,2", {"ranks": ["x", "y", "z"]}, "ranks", "x1 y2 z0/x0 y0 z1"),
        ("gold,silver,bronze/z,x,y/y,x,", {"order": ["gold", 1, 2]}, "ranks", "z0 x1 y2/y0 x1"),
        ("x,y,z,y/x,z,y,x", {"items": [0, 1, 2], "best": 3, "header": False}, "best", "x1 y0 z1/x0 z1 y1"),
        ("set,item,rank/1,x,2/2,x,1/1,y,1/2,z,3/2,y,2", {}, "ranks", "x1 y0/x0 z2 y1"),
        ("task,user,item,chosen/1,u,x,no/1,u,y,yes/1,v,x,TRUE/1,v,y,", {}, "best", "x1 y0/x0 y1"),
        ("task,item,best/1,x,y/1,y,y/1,z,y", {}, "best", "x1 y0 z1"),
        ("task,item,v/1,x,-1/1,y,0/1,z,1", {"best": "v", "worst": "v"}, "best-worst", "x2 y1 z0"),
        ("task,item,v/1,x,Best/1,y,/1,z,Worst", {"best": "v", "worst": "v"}, "best-worst", "x0 y1 z2"),
        ("a,b,c,best,g/x,y,z,x,1/x,y,z,y,2", ABC | {"select": {"g": 2}}, "best", "x1 y0 z1"),
    ],
)
def test_each_layout_gives_the_right_answers(read, source, options, kind, expected):
    choices = read(source, **options)
    assert (choices.kind, written(choices)) == (kind, expected)
    assert np.array_equal(choices.shown < 0, choices.rank < 0)
    assert (np.diff((choices.shown < 0).astype(int)) >= 0).all()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("a,b,c,best/x,y,z,x/x,y,z,w", ABC, "line 3: the best item 'w' is not among those shown, 'x', 'y'"),
        ("a,b,c,best/x,y,x,x", ABC, "line 2: 'x' is shown twice"),
        ("a,b,c,best,worst/x,y,z,x,x", ABC, "line 2: 'x' is both the best and the worst"),
        ("a,b,c,best,worst/x,y,z,x,", ABC, "line 2: 'worst' names none of"),
        ("a,b,c,best/x,,,x", ABC, "line 2: 'x' is the only item"),
        ("a,b,c,best/x,y,z,", ABC, "no votes yet"),
        ("a,b,c,d/x,y,z,x", {}, "items="),
        ("a,b,c,d/x,y,z,x", ABC, "best=.*ranks="),
        ("a,b,c,d/x,y,z,1", ABC | {"ranks": "d"}, "3 column.s. of items and 1 of ranks"),
        ("a,b,c/x,y,z", {"ranks": [0, 1, 2]}, "order="),
        ("item1,item2,rank1,rank2/x,y,1,-1", {}, "line 2: the rank -1 is negative"),
        (
            "item1,item2,item3,rank1,rank2,rank3/x,y,,1,2,3",
            {},
            "line 2: there is a rank for an item that is not",
        ),
        ("g,item,rank/1,x,1/1,y,2", {}, "answer="),
        ("task,item,best/1,x,1/1,y,1/2,x,1/2,y,0", {}, "line 2: more than one of 'x', 'y'"),
        ("task,item,best/1,x,0/1,y,0", {}, "line 2: 'best' names none of"),
        ("task,item,rank/1,x,1/1,y,2/1,x,3", {}, "line 4: 'x' is shown twice"),
    ],
)
def test_bad_answers_are_refused_with_their_line(read, source, options, message):
    with pytest.raises(InputError, match=message):
        read(source, **options)


@pytest.mark.parametrize(
    ("source", "options", "warning", "expected"),
    [
        ("a,b,c,best/x,y,z,/x,y,w,y", ABC, "Left out 1 row", "x1 y0 w1"),
        ("x,y,z/2,,1", {"ranks": [0, 1, 2]}, "'y' in line 2, were taken as not shown", "x1 z0"),
        ("task,item,rank/1,x,1/1,y,2/1,x,3/2,v,1/2,w,2", {"skip_bad": True}, "Skipped 1", "v0 w1"),
        ("item1,item2,item3,best/3,1,2,1", {}, "read as ids", "31 10 21"),
    ],
)
def test_what_is_left_out_or_in_doubt_is_said(read, source, options, warning, expected):
    with pytest.warns(InputWarning, match=warning):
        assert written(read(source, **options)) == expected


def test_choices_keep_their_annotators_lines_and_columns(read):
    choices = read("judge,a,b,c,best,topic/u,x,y,z,x,s/v,w,y,,y,t", **ABC)
    last = choices.take(np.array([1]))
    assert (len(last), last.annotators, last.lines[0], last.extra["topic"][0]) == (1, ["v"], 3, "t")
    assert "2 to 3 items" in choices.describe()
    assert "'x' > 'y', 'z'" in choices.describe()
    again = read_choices(choices.to_frame())
    assert (written(again), again.annotators) == (written(choices), ["u", "v"])


def test_choices_move_onto_other_ids(read):
    choices = read("a,b,c,best/x,y,z,x/w,y,,y", **ABC)
    moved = choices.on_items(["v", "w", "z", "y", "x"])
    assert moved.shown.tolist() == [[4, 3, 2], [1, 3, -1]]
    with pytest.raises(InputError, match="line 3: no item has the id 'w'"):
        choices.on_items(["x", "y", "z"])
    with pytest.warns(InputWarning, match="1 of 2 answers"):
        assert written(choices.on_items(["w", "y"], skip_unknown=True)) == "w1 y0"


@pytest.mark.parametrize(
    ("name", "options"),
    [("one_of_three.csv", {}), ("best_worst.csv", {}), ("best_worst.csv", {"outcome": "BestItem"})],
)
def test_the_pair_reader_leads_to_the_choice_reader(name, options):
    with pytest.raises(InputError, match=r"more than two items.*read_choices"):
        read_comparisons(FAULTS / name, **options)


def test_a_third_column_can_be_ignored():
    table = pd.read_csv(FAULTS / "one_of_three.csv")
    assert len(read_comparisons(table, ignore=["item3"])) == 2
