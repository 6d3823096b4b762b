"""Files as survey tools, labelling tools, pandas and scanners write them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from unbraid.data import (
    InputError,
    InputWarning,
    Preprocessor,
    read_choices,
    read_comparisons,
    read_items,
    read_labels,
    read_votes,
)
from unbraid.data.tables.reader import read_table

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def wins(votes):
    return [f"{winner}>{loser}" for winner, loser in votes.to_frame()[["winner", "loser"]].to_numpy()]


def test_a_surveys_further_header_rows_are_no_votes(write):
    lines = (FAULTS / "survey_headers.csv").read_text().splitlines(keepends=True)
    for source in (FAULTS / "survey_headers.csv", write("".join(lines[:2] + lines[3:]))):
        votes = read_comparisons(source)
        assert wins(votes) == ["elm>fir", "oak>fir", "elm>oak"]
        assert "further header row" in votes.describe()
    assert len(read_comparisons(pd.read_csv(FAULTS / "survey_headers.csv"))) == 3


def test_a_stray_quotation_mark_does_not_swallow_rows(write):
    for source in (
        FAULTS / "open_quote.tsv",
        write('id,text\na,"Best ever\nb,the 12" version\nc,fine\n'),
        write('id\ttext\na\t"Best\nb\tdull\nc\tjust 12"\n', "t.tsv"),
    ):
        with pytest.raises(InputError, match="line 2: a quotation mark"):
            read_items(source)
    table = read_table(write('id,text\na, "one, ""two""\nthree, four\nfive" \nb,12" disc\n'))
    assert table.cells("text").tolist() == ['one, "two"\nthree, four\nfive', '12" disc']


def test_a_file_of_lines_does_not_lose_its_first_text(write):
    for source in (
        FAULTS / "one_text_per_line.txt",
        write("Good, I think\nSo, so\nNo, no\nBad, long, dull\nYes, yes\n", "t.txt"),
    ):
        with pytest.raises(InputError, match="If each line is one text, give header=False and separator="):
            read_items(source)
        texts = read_items(source, header=False, separator="\\t").texts("0")
        assert texts.tolist() == source.read_text().splitlines()
    with pytest.warns(InputWarning, match="If each line is one text"):
        read_items(write("Good, I think\nBad, long, dull\nSo, so\n", "t.txt"))
    with pytest.warns(InputWarning, match="taken as the header"):
        read_items(write("A good film\nBad and far too long\n"))


def test_an_empty_cell_keeps_its_position(write):
    texts = ["A good film, I think", "", "Bad film, too long", "So so, really"]
    lines = write("\n".join(json.dumps({"text": text}) for text in texts), "t.jsonl")
    for source in (FAULTS / "empty_text.csv", lines):
        assert read_items(source, features="text").texts("text").tolist() == texts
    assert read_labels(write('label\na\n""\nb\n')).y.tolist() == ["a", None, "b"]


def test_an_empty_row_among_items_without_ids_is_named(write):
    with pytest.warns(InputWarning, match="line 3 holds no item"):
        assert len(read_items(write("x,y\n0.5,2\n,\n1.5,3\n"))) == 2
    assert len(read_items(write("id,x\na,2\n,\nb,3\n"))) == 2
    assert len(read_items(write('text\n"one\ntwo"\nthree\n\n'))) == 2


def test_an_index_that_was_saved_twice_is_no_feature():
    labels = read_labels(FAULTS / "index_twice.csv")
    assert labels.ids == ["p1", "p2", "p3", "p4"]
    assert (set(labels.y), set(labels.domains)) == ({"ill", "well"}, {"north", "south"})
    for source in (FAULTS / "index_twice.csv", read_table(pd.read_csv(FAULTS / "index_twice.csv"))):
        assert read_labels(source).ids == labels.ids
    assert read_items(FAULTS / "index_twice.csv").columns == ["age", "label", "site"]


def test_a_matrix_needs_no_row_names(write):
    expected = {"elm>fir": 7, "elm>oak": 9, "fir>elm": 3, "fir>oak": 6, "oak>elm": 1, "oak>fir": 4}
    for source in (FAULTS / "matrix_no_row_names.csv", pd.read_csv(FAULTS / "matrix_no_row_names.csv")):
        assert pd.Series(wins(read_comparisons(source, layout="matrix"))).value_counts().to_dict() == expected
    with pytest.raises(InputError, match="'3' has a column but no row"):
        read_comparisons(write("item,1,2,3\n1,,1,1\n2,1,,1\n"), layout="matrix")


def test_ids_that_differ_in_case_are_counted_and_can_be_merged(write):
    with pytest.warns(InputWarning, match="3 such pairs.*match_case=False"):
        assert len(read_comparisons(FAULTS / "case_twins.csv").ids) == 6
    assert len(read_comparisons(FAULTS / "case_twins.csv", match_case=True).ids) == 6
    merged = read_comparisons(FAULTS / "case_twins.csv", match_case=False)
    assert len(merged.ids) == 3
    assert " ".join(wins(merged)).lower() == "elm>fir elm>oak fir>oak elm>oak"
    assert wins(read_comparisons(write("left,right,label\nElm,Fir,FIR\n"), match_case=False)) == ["Fir>Elm"]
    choices = read_choices(write("item1,item2,item3,best\nElm,Fir,Oak,FIR\n"), match_case=False)
    assert choices.rank.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ({"left_wins": "1-0", "right_wins": "0-1", "tie": "1/2-1/2"}, r"'\*'.*'0-1'.*'1/2-1/2'.*'1-0'"),
        ({"left_wins": "1-0"}, r"\['\*', '0-1', '1-0', '1/2-1/2'\]"),
        ({}, r"\['\*', '0-1', '1-0', '1/2-1/2'\]"),
    ],
)
def test_errors_quote_codes_as_they_were_typed(codes, message):
    with pytest.raises(InputError, match=message):
        read_comparisons(FAULTS / "chess_codes.csv", **codes)


def test_nested_fields_are_named_by_their_paths():
    fields = {"left": "data.image1", "right": "data.image2", "annotator": "annotations.completed_by"}
    fields["outcome"] = "annotations.result.value.selected"
    with pytest.raises(InputError, match=r"'data\.image1'.*'annotations\.result\.value\.selected'"):
        read_comparisons(FAULTS / "nested_export.json")
    with pytest.warns(InputWarning, match="go by their own file names"):
        votes = read_comparisons(FAULTS / "nested_export.json", **fields)
    assert (wins(votes), votes.annotators) == (["elm.png>fir.png", "oak.png>fir.png"], ["1"])
    assert votes.on_items(["elm", "fir", "oak"]).pairs.tolist() == [[0, 1], [2, 1]]


def test_a_list_gives_rows_only_when_it_is_named(write, tmp_path):
    chat = [{"text": "question"}, {"text": "answer"}]
    answers = [{"by": "u", "won": "left"}, {"by": "v", "won": "right"}]
    records = [{"left": "x", "right": "y", "winner": "left", "chat": chat, "marks": v} for v in (answers, [])]
    pd.DataFrame(records).to_parquet(tmp_path / "t.parquet")
    for source in (write(json.dumps(records), "t.json"), pd.DataFrame(records), tmp_path / "t.parquet"):
        assert wins(read_comparisons(source)) == ["x>y", "x>y"]
        with pytest.warns(InputWarning, match="Left out 1 row"):
            votes = read_comparisons(source, outcome="marks.won", annotator="marks.by", ignore="winner")
        assert (wins(votes), votes.annotators, len(set(votes.lines))) == (["x>y", "y>x"], ["u", "v"], 1)
        assert read_table(source, fields=["chat.-1.text"]).cells("chat.-1.text").tolist() == ["answer"] * 2
        with pytest.raises(InputError, match="separate lists"):
            read_table(source, fields=["chat.text", "marks.by"])
        with pytest.raises(InputError, match=r"no column 'marks\.wan'.*'marks\.won'"):
            read_comparisons(source, outcome="marks.wan")


def test_keys_with_dots_and_lists_of_lists_can_be_named(write):
    source = write('[{"d": [[{"a.b": "x", "c": "y"}, {"a.b": "z", "c": "y"}], [{"a.b": "y", "c": "w"}]]}]')
    assert wins(read_comparisons(source, winner="d.a.b", loser="d.c")) == ["x>y", "z>y", "y>w"]


def test_one_reader_tells_pairs_from_choices(write):
    assert read_votes(FAULTS / "best_worst.csv").kind == "best-worst"
    assert read_votes(write("task,item,rank\n1,x,2\n1,y,1\n")).rank.tolist() == [[1, 0]]
    assert read_votes(FAULTS / "weights.csv", skip_lines=0).weight.tolist() == [1, 1, 50]
    with pytest.raises(InputError, match="outcome is for pairs, and best is for choices"):
        read_votes(FAULTS / "best_worst.csv", outcome="BestItem", best="BestItem")


def test_signed_pixels_share_one_scale(tmp_path):
    items = read_items(FAULTS / "signed.tif")
    raw = np.asarray(Image.open(FAULTS / "signed.tif"))
    fitted = Preprocessor.from_dict(Preprocessor.fit(items).to_dict())
    np.testing.assert_allclose(fitted.transform(items)[0][0], (raw + 1000) / 2000, atol=1e-6)
    for name, values in {"a": [-500, 0], "b": [0, 500], "c": [-3000, 1000]}.items():
        Image.fromarray(np.resize(np.int32(values), (8, 8))).save(tmp_path / f"{name}.tif")
    with pytest.warns(InputWarning, match="down to -3000, but black was -1000"):
        rows = fitted.transform(tmp_path)[:]
    assert rows[:, 0, 0, :2].tolist() == [[0.25, 0.5], [0.5, 0.75], [0, 1]]
