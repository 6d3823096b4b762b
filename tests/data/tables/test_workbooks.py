"""Workbooks are read as a spreadsheet shows them."""

import zipfile
from pathlib import Path

import openpyxl
import pytest

from unbraid.data import InputError, InputWarning, read_comparisons, read_items, read_labels
from unbraid.data.tables.reader import read_table


@pytest.fixture
def workbook(tmp_path):
    def workbook(rows, *merged):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def test_merged_cells_hold_for_each_row_that_they_cover(workbook):
    votes = [
        ["Study"],
        ["rater", "winner", "loser"],
        ["ann", "a", "b"],
        [],
        [None, "b", "c"],
        ["bob", "a", "c"],
    ]
    frame = read_comparisons(workbook(votes, "A1:C1", "A3:A5")).to_frame()
    assert frame.annotator.tolist() == ["ann", "ann", "bob"]
    labels = workbook([["id", "label"], ["a", "ill"], ["b"], ["c", "well"], ["d"]], "B2:B3")
    assert read_labels(labels).y.tolist() == ["ill", "ill", "well", None]


@pytest.mark.parametrize("reader", [read_table, read_items, read_labels, read_comparisons])
def test_a_formula_without_a_stored_value_is_named(workbook, reader):
    with pytest.raises(InputError, match="row 3: the formula in cell B3 has no stored value"):
        reader(workbook([["id", "label"], ["a", 1], ["b", "=B2+1"]]))


def calculated(path, value):
    """A copy in which 1+1 has this stored value, and B3 is text."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_stem("saved"), "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"1+1</f>", b"1+1</f><v>%d</v>" % value)
            new.writestr(name, content.replace(b'<c r="B3"', b'<c r="B3" t="str"'))
    return path.with_stem("saved")


def test_formulas_with_stored_values_are_read_and_others_can_be_skipped(workbook):
    path = calculated(workbook([["id", "x"], ["a", "=1+1"], ["b", '=""'], ["c", "=2+2"]]), 2)
    with pytest.warns(InputWarning, match="B4"):
        assert read_table(path, skip_bad=True).grid.tolist() == [["a", "2"], ["b", ""]]


def test_formulas_that_all_hold_zero_are_questioned(workbook):
    with pytest.warns(InputWarning, match="cell B2, has the value 0"):
        read_table(calculated(workbook([["id", "x"], ["a", "=1+1"]]), 0))


def test_a_note_beside_the_header_does_not_hide_it(workbook):
    votes = read_comparisons(Path(__file__).parents[2] / "fixtures" / "faults" / "note_beside_header.xlsx")
    assert votes.to_frame().iloc[0].tolist() == ["i44", "i159", False] and votes.lines[0] == 2
    labels = workbook([["id", "label", None, "ask Ann", "by May"], ["a", "x"], ["b", "y"], ["c", "z"]])
    assert read_labels(labels).y.tolist() == ["x", "y", "z"]
