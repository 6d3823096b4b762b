"""What the steps between formats do beyond the recorded answers, which test_compatibility.py checks."""

import copy
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import release_models
import torch
from safetensors.torch import load_file

import unbraid
from unbraid.saving import storage
from unbraid.saving.migrate import migrate

FIXTURES = Path(__file__).parents[2] / "fixtures"
ARCHIVES = {
    "format-1": ["format-1.zip"],
    "format-2": ["release-c2a9cbc/models.zip", "release-c2a9cbc/more-models.zip"],
    "format-3": ["release-1d466e7/more-models.zip"],
    "saved-again": ["release-1d466e7/saved-again.zip"],  # models of formats 1 and 2, as 1d466e7 saved them
}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    for name, paths in ARCHIVES.items():
        for path in paths:
            with zipfile.ZipFile(FIXTURES / path) as archive:
                archive.extractall(folder / name)
    return folder


def as_saved(folder):
    header = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    return header, load_file(folder / header["tensors"]["file"])


@pytest.mark.parametrize(
    "name", ["format-1/rovae-table", "format-2/table-mixture-sides-domains", "format-2/table-none-nuts"]
)
def test_migrating_is_pure_and_ends_at_the_format_that_is_written(old, name):
    given = as_saved(old / name)
    before = copy.deepcopy(given)
    random_state = torch.get_rng_state()
    header, tensors = migrate(*given)
    assert header["format"] == storage.FORMAT
    assert torch.equal(random_state, torch.get_rng_state())
    for found, expected in (
        (given, before),
        (migrate(*given), (header, tensors)),
        (migrate(header, tensors), (header, tensors)),
    ):
        assert found[0] == expected[0]
        torch.testing.assert_close(found[1], expected[1], rtol=0, atol=0, equal_nan=True)


def test_a_column_of_format_1_gets_a_range_of_twenty_deviations(old):
    column = storage.read(old / "format-1/rovae-table")[0]["inputs"]["preprocessor"]["columns"][0]
    limits = (np.array([column["low"], column["high"]]) - column["mean"]) / column["scale"]
    np.testing.assert_allclose(limits, [-20, 20])


def test_a_header_of_format_1_that_lacks_a_part_is_called_damaged(old, tmp_path):
    header, _ = as_saved(old / "format-1/rovae-table")
    del header["layout"]
    file = header["tensors"]["file"]
    (tmp_path / file).write_bytes((old / "format-1/rovae-table" / file).read_bytes())
    (tmp_path / "model.json").write_text(json.dumps(header))
    with pytest.raises(unbraid.InputError, match="damaged"):
        unbraid.load(tmp_path)


@pytest.mark.parametrize(("folder", "is_recent"), [("format-2", False), ("format-3", True)])
def test_what_cannot_be_migrated_is_a_named_setting(old, folder, is_recent):
    inputs = storage.read(old / folder / "texts-gaussian-backbone")[0]["inputs"]
    assert inputs["pretrained"]["with_steps"] is is_recent
    assert "*.safetensors" in inputs["pretrained"]["spare_weights"]
    assert inputs["known_by_features"] is not is_recent


@pytest.mark.parametrize("has_checksum", [False, True])
def test_a_backbone_without_a_checksum_keeps_its_handling_of_colours(old, has_checksum):
    header, tensors = as_saved(old / "format-2/images-none-backbone")
    if not has_checksum:  # as in format 1
        del header["inputs"]["pretrained"]["checksum"], header["inputs"]["pretrained"]["revision"]
    assert migrate(header, tensors)[0]["inputs"]["pretrained"]["own_colours"] is has_checksum


def test_a_guide_of_format_2_that_was_trained_by_hand_is_still_the_posterior(old, tmp_path):
    header, tensors = as_saved(old / "format-2/table-none")
    name = next(name for name in tensors if name.startswith("guide.") and name.endswith("bias"))
    header, tensors = migrate(header, tensors | {name: tensors[name] + 1})
    del header["tensors"], header["sha256"]
    storage.write(tmp_path, header, tensors)
    ranker = unbraid.load(tmp_path, device="cpu")
    assert ranker.inference_.engine == ranker.posterior_.engine == "svi"
    assert len(ranker.scores()) == 30


def test_chains_of_format_2_become_a_gaussian_with_their_moments(old):
    u = as_saved(old / "format-2/table-none-nuts")[1]["state.chains.u"].flatten(0, 1).numpy()
    scores = unbraid.load(old / "format-2/table-none-nuts", device="cpu").posterior_.raw
    np.testing.assert_allclose(scores.mean, u.mean(0), atol=1e-4)
    np.testing.assert_allclose(scores.std, u.std(0), atol=1e-3)
    pairs = np.column_stack([np.arange(29), np.arange(1, 30)])
    np.testing.assert_allclose(scores.margins(pairs)[1], np.diff(u).std(0), atol=1e-3)


def test_draws_of_advi_say_that_their_intervals_are_too_narrow(old):
    name = "featureless-none-advi-own-prior"
    ranker = unbraid.load(old / "format-3" / name, device="cpu", **release_models.own_code(name))
    assert "too narrow" in str(ranker.inference_)
    assert ranker.to_arviz(10).posterior["u"].shape == (1, 10, 30)


@pytest.mark.parametrize(
    "first",
    [
        "format-1/rovae-featureless",
        "format-2/featureless-mixture-sides",
        "format-2/featureless-mixture-sides-nuts",
        "format-2/featureless-none-nuts-own-prior",
        "format-2/table-none-nuts",
    ],
)
def test_a_model_that_was_saved_again_in_format_3_opens_as_the_first_one_does(old, first):
    name = Path(first).name
    original, again = (
        unbraid.load(folder, device="cpu", **release_models.own_code(name))
        for folder in (old / first, old / "saved-again" / name)
    )
    pd.testing.assert_frame_equal(again.scores(), original.scores())
    pd.testing.assert_frame_equal(again.outcomes([1], [2]), original.outcomes([1], [2]))
    assert again.trust()["p_wrong"].dropna().between(0, 1).all()
    assert again.to_arviz(4).posterior["u"].shape[-1] == len(again.scores())
