import datetime
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unbraid
from unbraid import InputError

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize("features", [True, False])
@pytest.mark.parametrize("trust", ["crowd", "gaussian", "none", "mixture"])
def test_rovae_opens_whole(toy, rovae, trust, features, tmp_path):
    ranker = rovae(trust=trust, validation_fraction=0.1, augment=("shift", "mirror"))
    ranker.fit(toy.images if features else None, toy.votes).save(tmp_path)
    loaded = unbraid.load(tmp_path, device="cpu")
    assert loaded.get_params() == ranker.get_params()
    assert {name for name in vars(ranker) if name.endswith("_")} == {
        name for name in vars(loaded) if name.endswith("_")
    }
    for table in ("trust", "annotators", "scores", "suggest"):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(ranker, table)(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.history_, ranker.history_)
    np.testing.assert_array_equal(loaded.to_arviz(2).posterior["u"], ranker.to_arviz(2).posterior["u"])


def test_predictions_are_identical_in_a_fresh_process(toy, rovae, diva, tmp_path):
    fitted = {"a": rovae().fit(toy.images, toy.pairs), "b": diva().fit(toy.images, toy.some_y, toy.domains)}
    for name, estimator in fitted.items():
        estimator.save(tmp_path / name)
    np.save(tmp_path / "x.npy", toy.images)
    program = (
        "import numpy as np, unbraid; x = np.load('x.npy');"
        "a, b = (unbraid.load(n, device='cpu') for n in 'ab');"
        "np.savez('out', a=a.predict(x), b=b.predict_proba(x))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as out:
        np.testing.assert_array_equal(out["a"], fitted["a"].predict(toy.images))
        np.testing.assert_array_equal(out["b"], fitted["b"].predict_proba(toy.images))


@pytest.mark.parametrize(
    "names",
    [
        ["007", "7"],
        [False, True],
        [1.5, 2.5],
        [1, "1"],
        [("a", 1), ("a", 2)],
        [datetime.date(2020, 1, d) for d in (1, 2)],
    ],
)
def test_labels_keep_their_values_and_types(toy, diva, names, tmp_path):
    classifier = diva(max_steps=0).fit(toy.features, names * 30, names * 30)
    classifier.save(tmp_path)
    loaded = unbraid.load(tmp_path)
    assert sorted(map(repr, loaded.classes_.tolist())) == sorted(map(repr, names))
    assert loaded.domains_.tolist() == classifier.domains_.tolist()
    assert loaded.predict(toy.features).tolist() == classifier.predict(toy.features).tolist()


@pytest.mark.parametrize("failing_write", [1, 2])
def test_a_failed_write_leaves_the_earlier_model(toy, rovae, failing_write, tmp_path, monkeypatch):
    earlier, later = (rovae(random_state=seed).fit(toy.features, toy.pairs) for seed in (0, 1))
    earlier.save(tmp_path)
    calls = []

    def full_disk(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_write:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", full_disk)
        later.save(tmp_path)
    pd.testing.assert_series_equal(unbraid.load(tmp_path, device="cpu").predict(), earlier.predict())
    later.save(tmp_path)
    pd.testing.assert_series_equal(unbraid.load(tmp_path, device="cpu").predict(), later.predict())
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


def change_a_digit(folder):
    text = (folder / "model.json").read_text()
    (folder / "model.json").write_text(text.replace('"scale": ', '"scale": 1', 1))


def edit(folder, **changes):
    header = folder / "model.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: cut(next(folder.glob("*.safetensors"))), "cut off"),
        (lambda folder: cut(folder / "model.json"), "cut off"),
        (lambda folder: (folder / "model.json").unlink(), "holds no model.json"),
        (lambda folder: edit(folder, format=99), "format 99.*Upgrade"),
        (lambda folder: edit(folder, format=1), "changed or damaged"),
        (lambda folder: edit(folder, sha256=None), "changed or damaged"),
        (change_a_digit, "changed or damaged"),
        (lambda folder: edit(folder, estimator="os.system"), "damaged"),
        (lambda folder: edit(folder, layout={}), "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(toy, rovae, harm, message, tmp_path):
    rovae(max_steps=0).fit(toy.features, toy.pairs).save(tmp_path)
    harm(tmp_path)
    with pytest.raises(InputError, match=message):
        unbraid.load(tmp_path)


def test_other_line_endings_and_indentation_do_no_harm(toy, diva, tmp_path):
    classifier = diva().fit(toy.features, toy.y)
    classifier.save(tmp_path)
    header = tmp_path / "model.json"
    header.write_text(json.dumps(json.loads(header.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert (unbraid.load(tmp_path).predict(toy.features) == classifier.predict(toy.features)).all()


@pytest.mark.parametrize(
    "name", ["rovae-images", "rovae-table", "rovae-featureless", "diva-images", "diva-table"]
)
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_models_of_each_format_open_with_the_same_predictions(number, name, tmp_path):
    """The fixture stands for what users have saved. Never write it again: add one for each new format."""
    with zipfile.ZipFile(FIXTURES / f"format-{number}.zip") as archive:
        archive.extractall(tmp_path)
    estimator = unbraid.load(tmp_path / name, device="cpu")
    kind = name.split("-")[1]
    X = {"images": tmp_path / "images.npy", "table": tmp_path / "table.csv", "featureless": None}[kind]
    found = {} if X is None else {"x": estimator.decode(estimator.encode(X))}
    if name.startswith("rovae"):
        found |= {"score": estimator.predict(X), "p_wrong": estimator.trust()["p_wrong"]}
        if number > 2:  # those of earlier formats are computed as for a new fit
            found |= {"std": estimator.scores(X)["std"], "annotators": estimator.annotators()}
    else:
        found["chances"] = estimator.predict_proba(X)
    with np.load(tmp_path / f"{name}.npz") as expected:
        assert set(found) <= set(expected) <= {*found, "std", "annotators"}
        for key, value in found.items():
            numbers = value.select_dtypes("number") if isinstance(value, pd.DataFrame) else value
            slack = 0.01 if key == "annotators" else 1e-4  # that table summarises draws
            np.testing.assert_allclose(numbers, expected[key], rtol=1e-3, atol=slack, err_msg=key)


@pytest.mark.parametrize("number", [3, 4])
def test_an_adapted_classifier_opens_with_the_same_predictions(number, tmp_path):
    with zipfile.ZipFile(FIXTURES / f"format-{number}.zip") as archive:
        archive.extractall(tmp_path)
    found = unbraid.load(tmp_path / "adapted-table", device="cpu").predict_proba(tmp_path / "table.csv")
    with np.load(tmp_path / "adapted-table.npz") as expected:
        np.testing.assert_allclose(found, expected["chances"], rtol=1e-3, atol=1e-4)
