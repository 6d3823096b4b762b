"""Arrays, DataFrames, array files and archives as items."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, files
from unbraid.data.files import Files, cache_dir
from unbraid.data.items import as_items, read_items
from unbraid.data.preprocessing import Preprocessor

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 7), dtype=np.uint8)


def rows(X):
    return Preprocessor.fit(X).transform(X)[:]


@pytest.mark.parametrize(
    "X",
    [PIXELS, PIXELS.transpose(0, 2, 3, 1), PIXELS / 255, PIXELS.tolist(), PIXELS.astype(np.uint16) * 257],
    ids=["channels first", "channels last", "floats", "lists", "16-bit"],
)
def test_every_form_of_images_gives_the_same_pixels(X):
    items = as_items(X)
    assert (items.kind, items.ids, items.paths) == ("images", list("01234"), None)
    np.testing.assert_allclose(rows(items), PIXELS / 255, atol=1e-6)


def test_tensors_are_read():
    import torch

    tensor = torch.tensor(PIXELS / 255, requires_grad=True)
    np.testing.assert_allclose(rows(tensor), PIXELS / 255, atol=1e-6)
    np.testing.assert_allclose(rows(list(tensor.bfloat16())), PIXELS / 255, atol=0.01)


def test_masks_are_black_and_white_and_integer_masks_get_a_warning():
    mask = PIXELS[:, 0] > 127
    np.testing.assert_array_equal(rows(mask)[:, 0], mask)
    with pytest.warns(InputWarning, match="astype"):
        rows(mask.astype(np.uint8))


def test_layout_settles_an_ambiguous_shape():
    X = PIXELS[..., :3]
    with pytest.raises(InputError, match="layout='NCHW'"):
        as_items(X)
    assert rows(as_items(X, layout="NHWC"))[1, 2, 0, 4] == pytest.approx(X[1, 0, 4, 2] / 255)


def spoiled(shape, value):
    array = np.zeros(shape, dtype=type(value))
    array[2, 1] = value
    return array


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (None, "NoneType"),
        ([], "empty"),
        (np.zeros(4), r"reshape\(-1, 1\)"),
        (np.zeros((8, 8, 3)), "one colour image"),
        (np.zeros((2, 2, 2, 2, 2)), "has shape"),
        ([[1, 2], [3]], "differ in shape"),
        ([["a", "b"]], "DataFrame for text"),
        (spoiled((4, 8, 8), np.nan), "image 2 has NaN"),
        (spoiled((4, 8, 8), 255.0), "image 2 .* divide"),
        (spoiled((4, 8, 8), -1), "image 2 has values from -1"),
        (spoiled((4, 3), np.inf), "row 2: column 1 is infinite"),
        (pd.DataFrame({"a": [1, np.inf]}), "row 1: column 'a' is infinite"),
        (pd.DataFrame({"a": [1, 2]}, index=[7, "7"]), "row 1: the id '7' is already used"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column"),
        ("nowhere.csv", "does not exist"),
    ],
)
def test_bad_input_is_named(X, message):
    with pytest.raises(InputError, match=message):
        as_items(X)


def test_take_keeps_ids_and_data_together():
    subset = as_items(PIXELS).take([4, 1, 3]).take([True, False, True])
    assert subset.ids == ["4", "3"]
    np.testing.assert_allclose(rows(subset), PIXELS[[4, 3]] / 255, atol=1e-6)
    for positions in ([2], [0, 0], [0.5]):
        with pytest.raises(InputError, match="position"):
            subset.take(positions)


def test_an_id_column_of_a_data_frame_is_not_a_feature():
    frame = pd.DataFrame({"patient_id": [8, 9], "acid": [1.0, 2.0]}, index=["a", "b"])
    with pytest.warns(InputWarning, match="set_index"):
        items = as_items(frame)
    assert (items.ids, Preprocessor.fit(items).feature_names) == (["a", "b"], ["acid"])


def test_array_files(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS)
    np.savez(tmp_path / "b.npz", images=PIXELS, y=np.arange(5), ids=list("vwxyz"))
    np.savez(tmp_path / "c.npz", train=PIXELS, test=PIXELS[:2])
    for name in ("a.npy", "b.npz"):
        np.testing.assert_allclose(rows(tmp_path / name), PIXELS / 255, atol=1e-6)
    assert read_items(tmp_path / "b.npz").ids == list("vwxyz")
    assert len(read_items(tmp_path / "c.npz", key="test")) == 2
    with pytest.raises(InputError, match="'train', 'test'"):
        read_items(tmp_path / "c.npz")
    with pytest.raises(InputError, match="size does not apply"):
        read_items(tmp_path / "a.npy", size=8)


def test_pickled_and_cut_off_arrays_are_refused(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.array([{}], dtype=object))
    with pytest.raises(InputError, match="never loaded"):
        read_items(path)
    np.save(path, PIXELS)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="cannot be read"):
        read_items(path)


def packed(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, name)
    return path


def test_files_of_a_zip_are_sorted_and_free_of_litter(tmp_path):
    names = ["top/b", "top\\a", "top/Thumbs.db", "__MACOSX/top/._b", "top/.DS_Store", "topper/c"]
    with Files(packed(tmp_path / "a.zip", names) / "top") as files:
        assert (files.names, files.read("b")) == (["a", "b"], b"top/b")
    with pytest.raises(InputError, match="top, topper"):
        Files(tmp_path / "a.zip" / "other")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_in_a_zip_from_macos_or_windows_keep_their_letters(tmp_path, encoding):
    name = "café".encode(encoding)
    path = packed(tmp_path / "a.zip", ["#" * len(name)])
    path.write_bytes(path.read_bytes().replace(b"#" * len(name), name))
    with Files(path) as files:
        assert files.names == ["café"]


@pytest.mark.parametrize("name", ["../a.png", "/a.png", "b/../../a.png", "C:\\a.png"])
def test_members_outside_the_archive_are_refused(tmp_path, name):
    with pytest.raises(InputError, match="outside its own folder"):
        Files(packed(tmp_path / "a.zip", [name]))


def test_unpacked_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 4)
    with pytest.raises(InputError, match="unpacks to 5 bytes"):
        Files(packed(tmp_path / "a.zip", ["a.png"]))


def test_the_cache_folder_can_be_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path))
    assert cache_dir() == tmp_path
