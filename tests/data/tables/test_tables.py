"""Tables as people save them, numbers as they write them, and ids as they spell them."""

import gzip
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning
from unbraid.data.ids import match_ids
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.reader import read_table

CLEAN = [["007", "1"], ["NA", "2"], ["café", "3"]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("id,x\n007,1\nNA,2\ncafé,3", [2, 3, 4]),
        ("\ufeffid\tx\r007\t1\rNA\t2\rcafé\t3\r", [2, 3, 4]),
        ("Study\n\n id ; x\n007; 1\n;\n\nNA ;2\ncafé;3\n".encode("cp1252"), [4, 7, 8]),
        ("id|x\r\n007|1\r\nNA|2\r\ncafé|3\r\n".encode("utf-16"), [2, 3, 4]),
        ('sep=;\nid;x\n"=""007""";1\nNA;2;\ncafé;3\n', [3, 4, 5]),
        ("# exported today\nid,x\n007,1\nid,x\nNA,2\ncafé,3\n", [3, 5, 6]),
        ("```csv\nid,x\n007,1\nNA,2\ncafé,3\n```\n", [3, 4, 5]),
        ('{"id":"007","x":1}\n\n{"x":2.0,"id":"NA"}\n{"id":"café","x":3}\n', [1, 3, 4]),
        ('[{"id":"007","x":1},{"id":"NA","x":2},{"id":"café","x":3}]', [1, 2, 3]),
    ],
)
def test_dialects_give_the_same_cells_and_true_lines(read, content, lines):
    table = read(content)
    assert list(table.frame.columns) == ["id", "x"]
    assert table.frame.to_numpy().tolist() == CLEAN
    assert table.lines.tolist() == lines


def test_spaces_separate_cells_unless_the_name_says_csv(read):
    text = "id   x\n 007 1\nNA\t2\ncafé 3 \n"
    assert read(text, "table.txt").grid.tolist() == read(text, separator=" ").grid.tolist() == CLEAN
    assert read("cell type\nB cell\nT cell\n").grid.tolist() == [["B cell"], ["T cell"]]


def test_a_cell_with_a_line_break_does_not_shift_later_lines(read):
    assert read('id,note\na,"one\ntwo"\nb,x\n').where(1) == "table.csv, line 4"


def test_group_names_above_the_header_are_passed_over(read):
    assert list(read("Who,,What\nid,sex,age\na,f,3\nb,m,4\n").frame.columns) == ["id", "sex", "age"]


def test_positions_count_the_empty_columns_of_the_file(read):
    assert read(",a,b\n,1,2\n").column(1) == "a"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 cells"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3: 2 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3: a quotation mark"),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,z"\n', "line 2: a quotation mark"),
        ("a,a\n1,2\n", "two columns are headed 'a'"),
        ("1 1 2\n2 2 1\n", "If this row is data, give header=False"),
        ("id,x\na,1\nb,2\nTotal,3\n", "line 4: this row holds the totals"),
        ('{"a": 1}\n{"a": \n', "line 2: not a JSON object"),
        ("a,b\n\0x,1\ny,2\n".ljust(14), "line 2: a NUL byte"),
        (b"PK\x03\x04 cut off", "damaged"),
    ],
)
def test_corrupt_tables_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name="table.txt")


def test_corrupt_lines_can_be_skipped(read):
    with pytest.warns(InputWarning, match="Skipped 1 corrupt line"):
        assert read("a,b\n1,2\n3,4,5\n6,7\n", skip_bad=True).lines.tolist() == [2, 4]


def test_columns_are_found_loosely_and_misses_get_near_matches(read):
    table = read("Image ID,score\na,1\n")
    assert table.column(" image_id") == table.column(0) == "Image ID"
    with pytest.raises(InputError, match="Did you mean 'score'"):
        table.column("scor")


def test_packed_tables_and_their_limit(tmp_path, read, monkeypatch):
    text = "a,b\n" + "1,2\n" * 500
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner/t.txt", text)
    assert len(read_table(tmp_path / "all.zip/inner/t.txt")) == 500
    assert len(read(gzip.compress(text.encode()), "t.csv.gz")) == 500
    with pytest.raises(InputError, match=r"Did you mean 'inner/t\.txt'"):
        read_table(tmp_path / "all.zip/t.txt")
    monkeypatch.setattr("unbraid.data.files.MAX_FILE_BYTES", 1000)
    for name in ("all.zip/inner/t.txt", "t.csv.gz"):
        with pytest.raises(InputError, match="limit"):
            read_table(tmp_path / name)


def test_workbooks_keep_shown_zeros_and_ask_for_the_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], ["id", "x"], [7, 1.0], ["NA", 2], ["café", 3]):
        book.active.append(row)
    book.active["A3"].number_format = "000"
    book.create_sheet("other").append(["p", "q"])
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", sheet="Sheet").frame.to_numpy().tolist() == CLEAN
    with pytest.raises(InputError, match="sheet="):
        read_table(tmp_path / "t.xlsx")


def test_a_dataframe_index_is_a_column_without_a_position():
    table = read_table(pd.DataFrame({"x": [1.0, np.nan]}, index=pd.Index(["a", "b"], name="id")))
    assert table.frame.to_numpy().tolist() == [["a", "1"], ["b", ""]]
    assert table.column(0) == "x"


def numbers(cells, **options):
    return parse_numbers(read_table(pd.DataFrame({"id": "a", "x": cells}), **options), "x")


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1.5", "N/A", "", "−2e3"], None, [1.5, np.nan, np.nan, -2000]),
        (["1,5", "1,234"], None, [1.5, 1.234]),
        (["1.234,5", "1 000"], None, [1234.5, 1000]),
        (["1,234,567", "1,234"], None, [1234567, 1234]),
        (["1.234"], None, [1.234]),
        (["1,234"], ",", [1.234]),
        (["1,234"], ".", [1234]),
    ],
)
def test_numbers(cells, decimal, expected):
    np.testing.assert_array_equal(numbers(cells, decimal=decimal), expected)


def test_other_columns_show_the_decimal_mark(read):
    assert parse_numbers(read("x;y\n1.234;0,5\n"), "x").tolist() == [1234]


def test_text_is_not_numbers():
    assert numbers(["low", "high", "3"]) is None


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12", "1,234"], "row 1.*decimal="),
        (["1", "2", "about 3"], "row 2: 'about 3'"),
        (["1.5", "2.5", "3,5"], "row 2.*decimal mark"),
        (["5%", "6%"], "unit"),
        (["1", "2", "1e999"], "row 2"),
    ],
)
def test_doubtful_numbers_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        numbers(cells)


KNOWN = ["a/001.png", "b/001.png", "b/002.PNG", "cafe\u0301.jpg", "1.5", "1"]


def test_ids_match_by_path_name_or_stem():
    wanted = ["1", "a\\001.png", "C:\\photos\\b\\001.png", "002.png", "b/002", "café", "1.5"]
    assert match_ids(wanted, KNOWN).tolist() == [5, 0, 1, 2, 2, 3, 4]
    assert match_ids(["c/002.png", "002.jpg", "1.7", "org/1"], KNOWN, skip_unknown=True).tolist() == [-1] * 4


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (["001.png"], "fits 2 items"),
        (["2"], "Did you mean 'b/002.PNG'"),
        (["x/café.jpg", "y/café.jpg"], "both fit"),
    ],
)
def test_doubtful_ids_are_refused(wanted, message):
    with pytest.raises(InputError, match=message):
        match_ids(wanted, KNOWN)


def test_the_readers_do_not_import_torch():
    code = "import sys; from unbraid.data import read_labels, read_votes; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_needs_no_warning_whatever_its_language(read, encoding):
    assert read("id,x\n±½€,猫😀\n".encode(encoding)).grid.tolist() == [["±½€", "猫😀"]]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_its_byte_order_mark_or_its_name(read, encoding):
    assert read("\ufeffid,x\né,猫\n".encode(encoding)).grid.tolist() == [["é", "猫"]]
    assert read("id,x\né,猫\n".encode(encoding), encoding=encoding).grid.tolist() == [["é", "猫"]]
    with pytest.raises(InputError, match="encoding="):
        read("id,x\né,猫\n".encode(encoding))


def test_other_text_gets_a_warning_that_names_the_encoding(read):
    content = "id,x\nМир,1\n".encode("cp1251")
    with pytest.warns(InputWarning, match="read as cp1252.*encoding="):
        read(content)
    assert read(content, encoding="cp1251").grid.tolist() == [["Мир", "1"]]


def test_damaged_utf8_gets_a_warning_and_then_its_line(read):
    content = "a,b\ncafé,1\n".encode() + b"caf\xe9,2\n"
    with pytest.warns(InputWarning, match="not Unicode.*encoding="):
        read(content)
    with pytest.raises(InputError, match="line 3: not utf-8"):
        read(content, encoding="utf-8")


def test_a_cell_may_be_very_long(read):
    assert len(read("id,text\na," + "word" * 50_000).grid[0, 1]) == 200_000


def test_only_the_rows_of_a_table_are_offered_to_be_skipped():
    with pytest.raises(InputError, match="skip_unknown"):
        match_ids(["z"], ["a"], where=lambda row: f"row {row}")
    with pytest.raises(InputError, match=r"such as 'a'\.$"):
        match_ids(["z"], ["a"])
