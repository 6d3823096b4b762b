"""Pretrained encoders, as tiny untrained models saved to folders, so that nothing is downloaded."""

import numpy as np
import pytest
import torch

import unbraid
from unbraid import InputError
from unbraid.networks.backbones import Backbone

timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")


@pytest.fixture(scope="module", params=["timm", "transformers"])
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    if request.param == "timm":
        timm.models.save_for_hf(timm.create_model("test_resnet"), path, safe_serialization=True)
    else:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        transformers.ViTModel(transformers.ViTConfig(image_size=48, **sizes)).save_pretrained(path)
    return path


def test_both_estimators_learn_from_features_and_open_again(toy, rovae, diva, folder, tmp_path):
    arguments = {"backbone": folder, "backbone_size": 32, "max_steps": 60}
    ranker = rovae(trust="mixture", **arguments).fit(toy.images, toy.pairs)
    classifier = diva(**arguments).fit(toy.images, toy.y)
    assert ranker.score(toy.images, toy.pairs) > 0.85
    assert classifier.score(toy.images, toy.y) > 0.7
    for estimator in (ranker, classifier):
        estimator.save(tmp_path)
        loaded = unbraid.load(tmp_path, device="cpu")
        np.testing.assert_array_equal(loaded.transform(toy.images[:5]), estimator.transform(toy.images[:5]))


def test_features_are_computed_once_and_follow_the_pixels(toy, rovae, folder, monkeypatch):
    ranker = rovae(backbone=folder, backbone_size=32).fit(toy.images, toy.pairs)
    seen, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, x: seen.append(len(x)) or forward(self, x))
    scores = ranker.predict(toy.images)
    assert not seen
    assert not np.allclose(ranker.predict(1 - toy.images), scores)
    assert sum(seen) == 60


def test_tables_and_folders_without_a_model_are_refused(toy, rovae, folder, tmp_path):
    with pytest.raises(InputError, match="needs grey or colour images"):
        rovae(backbone=folder).fit(toy.features, toy.pairs)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="could not be loaded"):
        rovae(backbone=tmp_path).fit(toy.images, toy.pairs)
