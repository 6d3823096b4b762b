"""Table files as items."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning
from unbraid.data.items import read_items
from unbraid.data.preprocessing import Preprocessor

CLEAN = "id,age,sex,stage\n007,1.5,f,1\nNA,,m,2\n3,4.5,,2\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "items.csv").write_text(text, encoding="utf-8")
        return read_items(tmp_path / "items.csv", **options)

    return read


@pytest.mark.parametrize(
    "text", [CLEAN, "Study of 2020\n\nID; age ;sex;stage\n007;1,5; f;1\n;;;\nNA;n/a;m;2\n3;4,5;NA;2\n"]
)
def test_values_and_ids_are_read(read, text):
    items = read(text, exclude="stage")
    assert items.ids == ["007", "NA", "3"]
    expected = [[-1, 1, 0], [np.nan, 0, 1], [1, np.nan, np.nan]]
    np.testing.assert_allclose(Preprocessor.fit(items).transform(items)[:], expected)
    assert "2 missing cells" in items.describe()


def test_a_table_inside_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("study/items.csv", CLEAN)
    assert read_items(tmp_path / "a.zip/study/items.csv").ids == ["007", "NA", "3"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("x,Sample ID\n0.5,12\n0.7,10\n", ["12", "10"]),
        ("x,photo\n0.5,a\n0.7,b\n", ["a", "b"]),
        ("patient,x\n41,0.5\n17,0.7\n", ["41", "17"]),
        ("site_id,file,x\n1,a,0.5\n1,b,0.7\n", ["a", "b"]),
        (",x\n4,0.5\n9,0.7\n", ["4", "9"]),
        (",photo,x\n0,a,0.5\n1,b,0.7\n", ["a", "b"]),
        ("mouse,x\n1,0.5\n3,0.7\n2,0.1\n", ["1", "3", "2"]),
        ("x\n0.5\n0.7\n", ["0", "1"]),
    ],
)
def test_ids_are_found_and_are_no_feature(read, text, ids):
    items = read(text)
    assert (items.ids, Preprocessor.fit(items).feature_names) == (ids, ["x"])


def test_a_first_column_that_may_hold_ids_gets_a_warning(read):
    text = "mouse,x\n41,0.5\n17,0.7\n"
    with pytest.warns(InputWarning, match="id='mouse'"):
        read(text)
    assert read(text, id="mouse").ids == ["41", "17"]
    assert read(text, id=False).columns == ["mouse", "x"]


def test_users_choose_features_and_their_type(read):
    items = read(CLEAN, features=["Stage", 1], categorical="stage")
    assert Preprocessor.fit(items).feature_names == ["age", "stage=1", "stage=2"]


def test_a_row_of_means_is_not_an_item(read):
    with pytest.warns(InputWarning, match="line 5: left out 'Mean'"):
        assert read(CLEAN + "Mean,3,,1.67\n").ids == ["007", "NA", "3"]
    assert len(read("skill,x\naverage,0.5\ngood,0.7\naverage,0.6\n")) == 3


def test_a_table_without_a_header(read):
    text = "a,0.5,2\nb,0.7,3\n"
    with pytest.raises(InputError, match="header=False"):
        read(text)
    assert read(text, header=False).ids == ["a", "b"]


def test_columns_keep_the_type_of_fit(read):
    fitted = Preprocessor.fit(read("id,room,x\n1,hall,0\n2,attic,2\n3,hall,0\n4,01,2\n"))
    assert fitted.feature_names == ["x", "room=01", "room=attic", "room=hall"]
    np.testing.assert_array_equal(fitted.transform(read("X,id,room\n3,9,01\n"))[:], [[2, 1, 0, 0]])
    with pytest.raises(InputError, match="line 2: 'high' in column 'x'"):
        fitted.transform(read("id,room,x\n1,hall,high\n"))


def test_booleans_of_a_data_frame_are_found_again_in_its_file(read):
    frame = pd.DataFrame({"smoker": [True, False]})
    np.testing.assert_array_equal(Preprocessor.fit(frame).transform(read(frame.to_csv()))[:], [[1], [-1]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,x\na,1\na,2\n", {}, "line 3: the id 'a' is already used .*line 2"),
        ("id,x\na,1\n,2\n", {}, "line 3: the id is empty"),
        ("id,x\na,1\nb,2\nc,3O\n", {}, "line 4: '3O'"),
        ("x,y\n0.5,1\n0.7,2\n0.9,3O\n", {}, "line 4: '3O'"),
        ("id,x\n", {}, "no rows"),
        ("id,x\na,1\n", {"exclude": "x"}, "no column left"),
        (CLEAN, {"exclude": "stages"}, "no column 'stages'"),
        (CLEAN, {"exclude": "age", "features": "age"}, "both"),
        ("id,note\n" + "".join(f"{row},seen on day {row}\n" for row in range(40)), {}, "free text"),
    ],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        Preprocessor.fit(read(text, **options))


def test_a_first_row_of_texts_that_come_again_is_questioned(read):
    with pytest.warns(InputWarning, match="taken as the header"):
        assert len(read("a,red,small\nb,red,large\nc,blue,small\n")) == 2


def test_a_row_of_na_is_empty_only_where_rows_have_ids(read):
    assert read("id,x,y\na,1,2\nNA,NA,NA\nb,NA,NA\n").ids == ["a", "b"]
    assert len(read("x,y\n1.5,2\nNA,NA\n2.5,3\n")) == 3
