import gzip
import hashlib
import io
import os
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest
from PIL import Image
from scipy.io import savemat

from unbraid.data import InputError, benchmarks
from unbraid.data.benchmarks import sources
from unbraid.data.benchmarks.sources import locate

REAL_DATA = os.environ.get("UNBRAID_DATA")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty `UNBRAID_DATA` and cache, and no download but from this machine."""
    retrieve = pooch.retrieve

    def loopback_only(url, *args, **kwargs):
        if not url.startswith("http://127.0.0.1:"):
            raise ConnectionError("tests are offline")
        return retrieve(url, *args, **kwargs)

    monkeypatch.setattr(pooch, "retrieve", loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UNBRAID_DATA", str(tmp_path / "data"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def picture(value, kind="PNG"):
    buffer = io.BytesIO()
    Image.new("L", (12, 10), value).save(buffer, kind)
    return buffer.getvalue()


def pack(path, files):
    """Write `files` in the given order as a zip, a tar or a folder, by the name of `path`."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif ".tar" in path.suffixes:
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


@pytest.mark.parametrize(("folder", "end"), [("mnist", ".gz"), ("MNIST/raw", "")])
def test_mnist_turns_the_same_digits_and_has_disjoint_parts(root, folder, end):
    images = np.zeros((60, 28, 28))
    images[:, 12:16, 22:26] = np.arange(1, 61)[:, None, None]  # on the right, as bright as its row number
    files = {"train-images-idx3-ubyte": idx(images), "train-labels-idx1-ubyte": idx(np.arange(60) % 10)}
    pack(root / folder, {name + end: gzip.compress(data) if end else data for name, data in files.items()})
    digits = benchmarks.rotated_mnist((0, 30, 90), per_class=2)
    upright, slanted, turned = (digits.take(digits.d == angle) for angle in (0, 30, 90))
    np.testing.assert_array_equal(turned.x, np.rot90(upright.x, axes=(2, 3)))  # counter-clockwise
    assert all(len(np.unique(image)) == 2 for image in slanted.x)  # nearest neighbour
    np.testing.assert_array_equal((digits.x.max(axis=(1, 2, 3)) - 1) % 10, digits.y)
    parts = [benchmarks.rotated_mnist([0], 2, part=part).x for part in range(3)]
    assert sorted(np.concatenate(parts).max(axis=(1, 2, 3))) == list(range(1, 61))
    with pytest.raises(InputError, match="rarest has 6"):
        benchmarks.rotated_mnist(per_class=2, part=3)


def test_small_digits_are_never_cropped_and_parts_are_disjoint():
    first, second = (benchmarks.rotated_digits((0, 45), part=part) for part in (0, 1))
    assert first.x.shape == (1600, 1, 16, 16) and first.x.dtype == np.uint8
    ink = first.x.reshape(2, 800, -1).sum(axis=2)
    np.testing.assert_allclose(ink[1], ink[0], rtol=0.015)
    assert not {image.tobytes() for image in first.x} & {image.tobytes() for image in second.x}


def test_digit_angles_are_visible_and_a_split_keeps_copies_together():
    ones = benchmarks.digit_angles(copies=3, classes=[1])
    offsets = np.arange(16) - 7.5
    lean = np.einsum("nhw,h,w->n", ones.x[:, 0], offsets, offsets)
    assert np.corrcoef(lean, ones.t)[0, 1] > 0.7
    rest, held_out = ones.split(0.25)
    assert not set(rest.group) & set(held_out.group) and len(rest) + len(held_out) == len(ones)
    assert len(held_out) / len(ones) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(ones.split(0.25)[1].t, held_out.t)
    assert len(ones.take([])) == 0 and ones.take([4, 2]).t.tolist() == ones.t[[4, 2]].tolist()
    with pytest.raises(InputError, match="fraction"):
        ones.split(20)
    with pytest.raises(InputError, match="two groups"):
        ones.take([0]).split()


@pytest.mark.parametrize("name", ["CroppedYale.zip", "CroppedYale"])
def test_yale_reads_signed_azimuths_and_skips_other_files(root, name):
    files = {
        "yaleB02/yaleB02_P00A-110E+15.pgm": picture(2, "PPM"),
        "yaleB01/yaleB01_P00A+025E-10.pgm": picture(1, "PPM"),
        "yaleB01/yaleB01_P00A+050E+00.pgm.bad": b"",
        "yaleB01/yaleB01_P00_Ambient.pgm": b"",
        "yaleB01/yaleB01_P00.info": b"",
    }
    pack(root / name, files)
    faces = benchmarks.yale(8)
    assert faces.x.shape == (2, 1, 8, 8) and faces.x[:, 0, 0, 0].tolist() == [1, 2]
    assert faces.t.tolist() == [25, -110] and faces.group.tolist() == ["yaleB01", "yaleB02"]


def test_utkface_is_sorted_and_groups_identical_files(root):
    values = {"61_1_2017": 9, "24_0_1_2017 ": 5, "30_0_0_2016": 9}
    pack(
        root / "UTKFace.tar.gz", {f"UTKFace/{k}.jpg.chip.jpg": picture(v, "JPEG") for k, v in values.items()}
    )
    faces = benchmarks.utkface(4)
    assert faces.x.shape == (3, 3, 4, 4) and faces.t.tolist() == [24, 30, 61]
    assert faces.group[0] != faces.group[1] == faces.group[2]


def test_cars_keep_half_a_turn_and_group_identical_cars(root):
    files = {}
    for number, shade in ((3, 0), (2, 1), (1, 0)):
        views = np.zeros((6, 6, 3, 24, 4), np.uint8) + np.arange(24, dtype=np.uint8)[:, None] * 10 + shade
        savemat(buffer := io.BytesIO(), {"im": views})
        files[f"data/cars/car_00{number}_mesh.mat"] = buffer.getvalue()
    pack(root / "nips2015-analogy-data.tar.gz", files)
    cars = benchmarks.cars(4)
    assert cars.x.shape == (3 * 13 * 4, 3, 4, 4) and cars.t.max() == 180
    np.testing.assert_array_equal(cars.x[:, 0, 0, 0] // 10 * 15, cars.t)
    assert cars.group[::52].tolist() == ["car_001", "car_002", "car_001"]


def test_chairs_keep_half_a_turn(root):
    names = [f"{c}/renders/image_001_p020_t{t:03}_r096.png" for c in "ba" for t in (11, 180, 186, 348)]
    pack(root / "rendered_chairs.tar", {f"rendered_chairs/{name}": picture(0) for name in names})
    chairs = benchmarks.chairs(4)
    assert chairs.t.tolist() == [11, 180, 11, 180] and chairs.group.tolist() == list("aabb")


@pytest.mark.parametrize("step", [1, -1])
def test_malaria_matches_patients_exactly_in_any_file_order(root, step):
    files = {
        "Uninfected/C39P4thinF_original_IMG_1_cell_1.png": picture(4),
        "Parasitized/C39P4thinF_original_IMG_1_cell_2.png": picture(3),
        "Parasitized/C39P4thinF_original_IMG_1_cell_1.png": picture(2),
        "Parasitized/C39P41ThinF_IMG_1_cell_1.png": picture(99),
        "Parasitized/C139P4ThinF_IMG_1_cell_1.png": picture(99),
        "Parasitized/Thumbs.db": b"",
        "Uninfected/C180P141NThinF_IMG_1_cell_1.png": picture(1),
        "cell_images/Uninfected/C180P141NThinF_IMG_1_cell_1.png": picture(1),
    }
    pack(root / "cell_images.zip", {f"cell_images/{name}": files[name] for name in list(files)[::step]})
    cells = benchmarks.malaria(4)
    assert cells.x[:, 0, 0, 0].tolist() == [1, 2, 3, 4] and cells.y.tolist() == [0, 1, 1, 0]
    assert cells.d.tolist() == ["C180P141", "C39P4", "C39P4", "C39P4"]


def test_fgnet_lets_the_older_face_win_and_repeats_counted_votes(root):
    files = {
        "images/001A43a.JPG": picture(1),
        "images/001A02.JPG": picture(0),
        "train_unvoted_age.txt": b"001A02.JPG,001A43a.JPG,-1,0,1\n001A02.JPG,001A43a.JPG,1,0,2\n",
        "val_age.txt": b"001A43a.JPG,001A02.JPG,-1,0,1\n",
        "test_age.txt": b"001A02.JPG,001A43a.JPG,1,0,1\n",
    }
    pack(root / "fgnet.zip", files)
    faces = benchmarks.fgnet(4)
    assert faces.ids.tolist() == ["001A02.JPG", "001A43a.JPG"] and faces.t.tolist() == [2, 43]
    assert faces.votes.tolist() == [[0, 1], [1, 0], [1, 0]] and faces.wrong.tolist() == [True, False, False]
    assert faces.validation.tolist() == faces.test.tolist() == [[1, 0]]


def test_readability_has_string_ids(root):
    pack(root / "readability", {"all_pair.txt": b"7 2 1\n8 1 1\n", "doc_info.txt": b"1 3\n2 12\n"})
    votes, grades = benchmarks.readability()
    assert votes.to_dict("list") == {"annotator": ["7", "8"], "winner": ["2", "1"], "loser": ["1", "1"]}
    assert grades.to_dict() == {"1": 3, "2": 12}


def test_pbc_keeps_outcomes_out_of_the_features(root):
    pack(root, {"pbc.csv": b'"",id,time,status,sex,chol,stage\n1,1,400,2,f,NA,4\n2,2,9,0,m,3,\n'})
    features, stage, outcomes = benchmarks.pbc()
    assert list(features) == ["sex", "chol"] and list(outcomes) == ["time", "status"]
    assert stage.to_dict() == {1: 4} and features["chol"].isna().all()


def test_heart_reads_each_way_of_writing_a_missing_cell(root):
    lines = {"va": b"63,1,4,?,0,0,1,112,1,.7,2,,,2\n", "cleveland": b"40.0" + b",1.0" * 12 + b",0\r\n"}
    pack(root / "heart.zip", {f"processed.{name}.data": line for name, line in lines.items()})
    patients = benchmarks.heart()
    assert (patients.d.tolist(), patients.y.tolist()) == (["cleveland", "va"], [0, 1])
    assert np.flatnonzero(np.isnan(patients.x[1])).tolist() == [3, 4, 11, 12] and patients.x[1, 9] == 0.7
    pack(root / "heart.zip", {"processed.va.data": b"63,1,4\n"})
    with pytest.raises(InputError, match="14 cells"):
        benchmarks.heart()


def test_gas_batches_are_in_the_order_of_time(root):
    pack(root / "gas_drift.zip", {"D/batch10.dat": b"6 1:2.5 128:-1\n", "D/batch2.dat": b"1 1:7\n"})
    gas = benchmarks.gas_drift()
    assert (gas.d.tolist(), gas.y.tolist(), gas.x[:, [0, 127]].tolist()) == (
        [2, 10],
        [1, 6],
        [[7, 0], [2.5, -1]],
    )


def test_the_cache_is_used_until_it_is_damaged_or_the_files_change(root, monkeypatch):
    pack(root / "CroppedYale", {"yaleB01_P00A+025E+00.pgm": picture(1)})
    benchmarks.yale()
    with monkeypatch.context() as patch:
        patch.delattr(sources, "decode_files")
        assert len(benchmarks.yale()) == 1
    next((root.parent / "cache").rglob("*.npz")).write_bytes(b"PK\x03\x04 cut short")
    assert len(benchmarks.yale()) == 1
    pack(root / "CroppedYale", {"yaleB02_P00A+025E+00.pgm": picture(1)})
    assert len(benchmarks.yale()) == 2 and benchmarks.yale(5).x.shape[-1] == 5


@pytest.mark.parametrize(
    ("loader", "files", "message"),
    [
        ("yale", {"CroppedYale/yaleB01_P00A+025E+00.pgm": b"junk"}, "Cannot read yaleB01"),
        ("yale", {"CroppedYale/notes.txt": b""}, "holds no file of this data set"),
        ("yale", {"CroppedYale.zip": b"junk"}, "CroppedYale.zip"),
        ("cars", {"cars/car_001_mesh.mat": b"junk"}, "Cannot read car_001"),
        ("chairs", {"rendered_chairs.tar": b"junk"}, "Cannot read"),
        ("rotated_mnist", {"mnist/train-images-idx3-ubyte.gz": b"junk"}, "not a whole MNIST file"),
        ("readability", {"readability/all_pair.txt": b"1 2 3"}, "holds no doc_info.txt"),
        ("pbc", {"pbc.csv": b"a,b\n1,2"}, "needs the columns"),
    ],
)
def test_damaged_files_are_named(root, loader, files, message):
    pack(root, files)
    with pytest.raises(InputError, match=message):
        getattr(benchmarks, loader)()


@pytest.mark.parametrize(
    ("loader", "file"),
    [("yale", "CroppedYale.zip"), ("malaria", "cell_images.zip"), ("chairs", "rendered_chairs.tar")],
)
def test_offline_a_loader_says_which_file_to_put_where(root, loader, file):
    with pytest.raises(InputError) as error:
        getattr(benchmarks, loader)()
    assert str(root / file) in str(error.value)


def test_a_download_is_checked_and_kept(tmp_path):
    pack(tmp_path / "site", {"set.zip": b"content"})
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    source = partial(locate, "inner/set.zip", url=f"http://127.0.0.1:{server.server_port}/set.zip")
    good = f"sha256:{hashlib.sha256(b'content').hexdigest()}"
    try:
        with pytest.raises(InputError, match="wrong checksum"):
            source(checksum="sha256:" + "0" * 64)
        assert not list((tmp_path / "cache").rglob("*.zip"))
        path = source(checksum=good)
    finally:
        server.shutdown()
        server.server_close()
    assert (
        source(checksum=good) == path
        and path.read_bytes() == b"content"
        and tmp_path / "cache" in path.parents
    )


@pytest.mark.skipif(not REAL_DATA, reason="UNBRAID_DATA is not set")
@pytest.mark.parametrize(
    ("loader", "measure", "expected"),
    [
        ("rotated_mnist", lambda data: np.bincount(data.y).tolist(), [600] * 10),
        ("yale", lambda data: (len(data), len(set(data.group)), data.t.min()), (2414, 38, -130)),
        ("malaria", lambda data: (len(data), len(set(data.d))), (5854, 10)),
        ("fgnet", lambda data: (len(data.x), len(data.votes), data.wrong.sum()), (1002, 15_000, 3000)),
        ("readability", lambda data: (len(data.votes), len(data.grades)), (12_728, 490)),
        ("pbc", lambda data: data.features.shape, (412, 16)),
    ],
)
def test_the_real_sets_have_their_known_sizes(loader, measure, expected, monkeypatch):
    monkeypatch.setenv("UNBRAID_DATA", REAL_DATA)
    try:
        data = getattr(benchmarks, loader)()
    except InputError as error:
        if "was not found" not in str(error):
            raise
        pytest.skip(f"UNBRAID_DATA lacks the files of {loader}")
    assert measure(data) == expected
