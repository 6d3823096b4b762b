"""Written tables hold no formulas, read back exactly, and never replace a file with half of one."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid.data import InputError, write_csv
from unbraid.data.tables.reader import read_table

ID = st.text("=+-@'\",;|\t\n #a0é", min_size=1, max_size=6).filter(lambda text: text == text.strip())


def test_text_is_protected_and_numbers_are_not(tmp_path):
    ids = pd.Index(["=1+1", "+a", "-a", "@a", "\ta", "-1"], name="=id")
    write_csv(pd.DataFrame({"score": -0.5, "kind": pd.Categorical(ids)}, index=ids), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["'=id", "score", "kind"]
    assert rows == [[text, "-0.5", text] for text in ["'=1+1", "'+a", "'-a", "'@a", "'\ta", "-1"]]
    assert read_table(tmp_path / "t.csv").frame["=id"].tolist() == list(ids)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(ids=st.lists(ID, min_size=1, max_size=6), scores=st.booleans())
def test_ids_read_back_exactly(tmp_path_factory, ids, scores):
    path, frame = tmp_path_factory.getbasetemp() / "ids.csv", pd.DataFrame({"id": ids})
    write_csv(frame.assign(score=-1.5) if scores else frame, path)
    assert read_table(path).frame["id"].tolist() == ids


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    write_csv(pd.DataFrame({"a": [1], "b": [2]}), tmp_path / "t.csv")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        write_csv(pd.DataFrame({"a": [3]}), tmp_path / "t.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a,b\n1,2\n"]


def test_a_folder_is_not_a_target(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        write_csv(pd.DataFrame({"a": [1]}), tmp_path)
