"""Random votes, written in every layout and dialect, are read back as they were."""

import csv
import json
from collections import Counter

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid.data import read_comparisons

IDS = ["007", "7", "NA", "null", "café", "a b.png", "x,y", "p;q", 'say "hi"', "3.50", "#4", "d/e.jpg", "1e3"]
PAIR = st.lists(st.sampled_from(IDS), min_size=2, max_size=2, unique=True)
VOTES = st.lists(
    st.tuples(st.sampled_from(["r1", "02", "Zoë"]), PAIR, st.sampled_from([1, 0, -1])), min_size=1
)
DIALECT = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.booleans(),
        "gaps": st.booleans(),
        "padding": st.sampled_from(["", " "]),
    }
)
SIDES = {1: "left", 0: "Tie", -1: "RIGHT"}
LAYOUTS = ["winner", "side", "id", "signed", "headerless", "lists", "counted", "wide", "matrix"]


def arrange(layout, votes):
    """The rows of a table, the options that read it, and the votes that it holds."""
    full = [(by, *(pair[::-1] if side < 0 else pair), side == 0) for by, pair, side in votes]
    anonymous = [vote[1:] for vote in full]
    wins = Counter(vote[:2] for vote in anonymous)
    decided = [(*vote[:2], False) for vote in anonymous]
    if layout == "winner":
        return [["Rater", "WINNER", "loser", "tie"], *full], {}, full
    if layout == "side":
        return [["worker", "left", "right", "winner"], *([by, *p, SIDES[s]] for by, p, s in votes)], {}, full
    if layout == "id":
        rows = [[*pair, {1: pair[0], 0: "draw", -1: pair[1]}[side]] for _, pair, side in votes]
        return [["left", "right", "label"], *rows], {}, anonymous
    if layout == "signed":
        rows = [[*pair, -side] for _, pair, side in votes]
        return [["first", "second", "outcome"], *rows], {"left_wins": -1}, anonymous
    if layout == "headerless":
        options = {"left": 0, "right": 1, "outcome": 2, "annotator": 3, "left_wins": 1, "right_wins": -1}
        return [[*pair, side, by] for by, pair, side in votes], options, full
    if layout == "lists":
        rows = [[*pair, f"{-side},{-side},{-side}"] for _, pair, side in votes]
        return (
            [["left", "right", "result"], *rows],
            {"left_wins": -1},
            [v for v in anonymous for _ in range(3)],
        )
    if layout == "counted":
        return [["winner", "loser", "count"], *([*pair, n] for pair, n in wins.items())], {}, decided
    if layout == "wide":
        raters = sorted({by for by, _, _ in votes})
        rows = [
            [*pair, *(SIDES[side] if by == rater else "" for rater in raters)] for by, pair, side in votes
        ]
        return [["left", "right", *raters], *rows], {"layout": "wide"}, full
    ids = sorted({name for pair in wins for name in pair})
    rows = [[row, *(wins[row, column] or "" for column in ids)] for row in ids]
    return [["", *ids], *rows], {"layout": "matrix"}, decided


def check(source, layout, options, expected):
    found = list(
        read_comparisons(source, known_ids=IDS, **options).to_frame().itertuples(index=False, name=None)
    )
    order = sorted if layout in ("counted", "matrix") else list
    assert order(found) == order(expected)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("votes")


@pytest.mark.filterwarnings("ignore:.*as a title")
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(votes=VOTES, dialect=DIALECT)
def test_delimited_text(folder, layout, votes, dialect):
    rows, options, expected = arrange(layout, votes)
    with (folder / "votes.csv").open("w", encoding=dialect["encoding"], newline="") as stream:
        writer = csv.writer(
            stream, **{key: dialect[key] for key in ("delimiter", "lineterminator", "quoting")}
        )
        if dialect["title"]:
            writer.writerow(["Severity study"] + [""] * (len(rows[0]) - 1))
        for row in rows:
            writer.writerow([f"{dialect['padding']}{cell}{dialect['padding']}" for cell in row])
            if dialect["gaps"]:
                writer.writerow([""] * len(row))
    if layout == "headerless" and all("p;q" in pair for _, pair, _ in votes):
        options["separator"] = dialect["delimiter"]  # every line splits evenly in two ways
    check(folder / "votes.csv", layout, options, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(derandomize=True, max_examples=3, deadline=None, database=None)
@given(votes=VOTES)
def test_workbooks_frames_and_json_lines(folder, layout, votes):
    rows, options, expected = arrange(layout, votes)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "votes.xlsx")
    frame = pd.DataFrame(rows) if layout == "headerless" else pd.DataFrame(rows[1:], columns=rows[0])
    (folder / "votes.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    for source in (folder / "votes.xlsx", frame, folder / "votes.jsonl"):
        check(source, layout, options, expected)


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(votes=VOTES, gap=st.sampled_from([" ", "   "]))
def test_whitespace_separated_text(folder, votes, gap):
    rows, options, expected = arrange("side", votes)
    quoted = [['"' + cell.replace('"', '""') + '"' if " " in cell else cell for cell in row] for row in rows]
    (folder / "votes.txt").write_text("\n".join(gap.join(row) for row in quoted), encoding="utf-8")
    check(folder / "votes.txt", "side", options, expected)
