"""Labels and domains from arrays, tables and folders."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, read_labels
from unbraid.data.labels.codes import encode_domains, encode_labels

EXAMPLE = Path(__file__).parents[2] / "fixtures" / "inputs" / "labels.csv"


@pytest.mark.parametrize(
    ("y", "codes", "vocabulary"),
    [
        (["b", None, "a", "", np.nan], [1, -1, 0, -1, -1], ["a", "b"]),
        (np.array([3, -1, 0]), [1, -1, 0], [0, 3]),
        ([1, -1, None], [1, 0, -1], [-1, 1]),
        (np.array([2.0, -1.0, np.nan, 0.0]), [1, -1, -1, 0], [0.0, 2.0]),
        ([0.5, -1.0], [1, 0], [-1.0, 0.5]),
        (["a", -1], [0, -1], ["a"]),
        ([("a", 1), 2], [0, 1], [("a", 1), 2]),
        (np.array([[True], [False]]), [1, 0], [False, True]),
        (pd.Series([5, None], dtype="Int64"), [0, -1], [5]),
        (pd.Categorical(["z", None, "a"], categories=["z", "unused", "a"]), [1, -1, 0], ["a", "z"]),
        (np.ma.array([4, 5], mask=[False, True]), [0, -1], [4]),
    ],
)
def test_encoding(y, codes, vocabulary):
    found, values = encode_labels(y, len(codes))
    assert (found.tolist(), found.dtype, values) == (codes, np.int64, vocabulary)
    assert list(map(type, values)) == list(map(type, vocabulary))


@pytest.mark.parametrize(
    ("y", "message"),
    [([1], "1 values for 2"), (np.eye(2), "one-hot"), ([[1], [2]], "hashable"), ("ab", "str")],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        encode_labels(y, 2)


def test_every_row_needs_a_domain_and_minus_one_is_one():
    assert encode_domains([0, -1, 2], 3)[1] == [-1, 0, 2]
    with pytest.raises(InputError, match="row 1"):
        encode_domains(["a", None], 2)


def test_the_example_table():
    labels = read_labels(EXAMPLE)
    assert labels.columns == ["File", "Diagnosis", "Hospital"]
    assert "2 unlabelled" in labels.describe()
    y, domains = labels.align(["b/003.png", "b/001.png", "a/001.png", "a/002.png", "b/002.png"])
    assert y.tolist() == ["benign", None, "benign", "malignant", None]
    assert domains.tolist() == ["South", "South", "North", "North", "South"]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "labels.csv").write_text(text.replace("/", "\n"))
        return read_labels(tmp_path / "labels.csv", **options)

    return read


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("id,label/a,0/b,2.0/c,-1/d,", {}, [0, 2, None, None]),
        ("id,label/a,01/b,1", {}, ["01", "1"]),
        ("id,label/a,None/b,-/c,NA", {}, ["None", "-", None]),
        ("id,label/a,x/a,x/b,y", {}, ["x", "y"]),
        ("id,label/a,Aa/b,aa", {"match_case": True}, ["Aa", "aa"]),
        ("a,x/b,y", {"id": 0, "label": 1, "header": False}, ["x", "y"]),
    ],
)
def test_cells(read, text, options, expected):
    assert read(text, **options).to_frame().label.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,colour,shape/a,red,round", "label="),
        ("id,label,class/a,x,y", "label="),
        ("specimen,label/a,x/b,y", "id='specimen'"),
        ("id,label/a,x/b,x/a,y", "line 4.*line 2"),
        ("id,label/a,x/,y", "line 3: the id is empty"),
        ("id,label,domain/a,x,/b,,", "the domain is missing in every row"),
        ("id,label/a,Aa/b,aa", "match_case="),
    ],
)
def test_doubtful_tables_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_spellings_of_one_class_are_merged_with_a_warning(read):
    with pytest.warns(InputWarning, match="line 2: 'Benign' is read as 'benign'"):
        assert set(read("id,label/a,Benign/b,benign/c,benign").y) == {"benign"}


def test_rows_and_items_that_lack_each_other(read):
    labels = read("id,label/a,x/b,y")
    with pytest.warns(InputWarning, match="no row for 1 item"):
        assert labels.align(["c.png", "b.png", "a.png"])[0].tolist() == [None, "y", "x"]
    with pytest.raises(InputError, match="line 3: no item has the id 'b'"):
        labels.align(["a"])
    with pytest.warns(InputWarning, match="Left out 1 row"):
        assert labels.align(["a"], skip_unknown=True)[0].tolist() == ["x"]
    with pytest.warns(InputWarning, match="unlabelled, with no domain"):
        assert read("id,label,site/a,x,p").align(["a", "b"])[1].tolist() == ["p", None]


def test_a_row_may_lack_its_domain(read):
    labels = read("id,label,site/a,x,1/b,y,/c,,?/d,x,2")
    assert labels.align(["d", "c", "b", "a"])[1].tolist() == [2, None, None, 1]
    assert "Domains (2)" in labels.describe() and "Without a domain: 2 item(s)" in labels.describe()


def test_rows_without_ids_only_go_with_unnamed_items(read):
    labels = read("size,label/1.5,x/2.5,y")
    assert labels.align(["0", "1"])[0].tolist() == ["x", "y"]
    with pytest.raises(InputError, match="no id column"):
        labels.align(["0.png", "1.png"])


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_a_tree_and_its_zip(tmp_path):
    root = tree(tmp_path / "set", "all/p/cat/1.png", "all/p/cat/Thumbs.db", "all/q/unlabelled/1.png")
    expected = [["all/p/cat/1.png", "cat", "p"], ["all/q/unlabelled/1.png", None, "q"]]
    for source in (root, shutil.make_archive(str(root), "zip", root)):
        assert read_labels(source).to_frame().to_numpy().tolist() == expected
    assert read_labels(root, label=1).y.tolist() == ["p", "q"]
    assert read_labels(root / "all/p").domains is None


def test_a_tree_of_mixed_depth_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'p/3\.png' is 1 folder"):
        read_labels(tree(tmp_path, "p/cat/1.png", "p/dog/2.png", "p/3.png"))


@pytest.mark.parametrize("spelling", ["North.", "Ｎｏｒｔｈ"])
def test_two_spellings_of_a_domain_are_reported(spelling):
    frame = pd.DataFrame({"id": ["a", "b"], "label": ["A", "A-"], "site": ["North", spelling]})
    with pytest.warns(InputWarning) as caught:
        read_labels(frame)
    assert len(caught) == 1 and f"'North' and {spelling!r} count as two" in str(caught[0].message)


def test_a_first_row_is_not_lost_to_the_header(read):
    labels = read_labels(EXAMPLE.parents[1] / "faults" / "headerless_list.txt", id=0, label=1)
    assert labels.y.tolist() == [1, 1, 2, 2]
    assert len(read("p1,cat/p2,owl/p3,owl", id=0, label=1)) == 3
    with pytest.raises(InputError, match="header=True or header=False"):
        read("ann,cat/bob,owl/cy,owl", id=0, label=1)


@pytest.mark.filterwarnings("error")
def test_users_name_the_word_for_no_label(read):
    text = "id,label/a,x/b,Not assigned/c,NA/d,"
    with pytest.warns(InputWarning, match="unlabelled='Not assigned'"):
        assert read(text).y.tolist() == ["x", "Not assigned", None, None]
    assert read(text, unlabelled="not assigned").y.tolist() == ["x", None, None, None]
    assert read(text, unlabelled=[]).y.tolist() == ["x", "Not assigned", "NA", None]
    assert encode_labels([1, 255, 0], 3, unlabelled=255)[0].tolist() == [1, -1, 0]


def test_measurements_are_no_classes_but_many_numbered_ones_are(read):
    with pytest.raises(InputError, match="domains are 30 different numbers"):
        read("id,label,site/" + "/".join(f"i{row},x,{row}.25" for row in range(30)))
    with pytest.raises(InputError, match="classes are 600 different numbers"):
        encode_labels(np.arange(600) * 7, 600)
    assert len(encode_domains(np.arange(600) // 2, 600)[1]) == 300
    assert len(encode_labels(pd.Categorical(np.arange(30) / 4), 30)[1]) == 30


def test_an_ordered_category_keeps_its_order():
    y = pd.Categorical(["high", None, "low"], categories=["low", "unused", "high"], ordered=True)
    codes, classes = encode_labels(y, 3)
    assert (codes.tolist(), classes) == ([1, -1, 0], ["low", "high"])


def test_classes_that_look_alike_are_reported_in_python_too():
    with pytest.warns(InputWarning, match="count as two"):
        encode_labels(["B cell", "B\u00a0cell"], 2)
