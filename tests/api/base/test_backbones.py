"""Pretrained encoders, as tiny untrained models saved to folders, so that nothing is downloaded."""

import hashlib
import shutil
import threading
import warnings
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

import unbraid
from unbraid import InputError, InputWarning
from unbraid.base.inputs import Inputs
from unbraid.data import as_items
from unbraid.networks.backbones import Backbone

timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")
huggingface_hub = pytest.importorskip("huggingface_hub")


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


@pytest.mark.slow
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


def test_a_model_behind_a_backbone_draws_pictures(toy, diva, folder, tmp_path):
    diva(backbone=folder, backbone_size=32, max_steps=60).fit(toy.images, toy.y).save(tmp_path)
    classifier = unbraid.load(tmp_path, device="cpu")
    dark, bright = (classifier.swap(toy.images, y=y) for y in (0, 2))
    assert dark.shape == toy.images.shape and dark.mean() + 0.2 < bright.mean()
    painter = unbraid.Painter(classifier, max_steps=1).fit(toy.images)
    np.testing.assert_array_equal(painter.paint(dark)[:, 0], dark)


def test_a_painter_draws_the_features_of_a_swap(toy, diva, folder):
    classifier = diva(backbone=folder, backbone_size=32, max_steps=60, flow_steps=0)
    classifier.fit(toy.images, toy.y)
    painter = unbraid.Painter(classifier, max_steps=60).fit(toy.images)
    dark, bright = (painter.paint(classifier.swap(toy.images, y=y)) for y in (0, 2))
    assert dark.shape == (60, 1, 8, 8) and dark.mean() < bright.mean()
    drawn = painter.paint(classifier.decode(classifier.encode(toy.images)))
    assert np.corrcoef(drawn.mean((1, 2, 3)), toy.t)[0, 1] > 0.8
    with pytest.raises(InputError, match="with a backbone"):
        unbraid.Painter(diva())


def test_features_are_computed_once_and_follow_the_pixels(toy, rovae, folder, monkeypatch):
    ranker = rovae(backbone=folder, backbone_size=32).fit(toy.images, toy.pairs)
    seen, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, x: seen.append(len(x)) or forward(self, x))
    scores = ranker.predict(toy.images)
    ranker.predict(toy.images[::-7])
    assert not seen
    assert not np.allclose(ranker.predict(1 - toy.images), scores)
    assert sum(seen) == 60


def test_an_extreme_feature_is_not_blamed_on_a_cell_of_the_user(toy, rovae, folder, monkeypatch):
    ranker = rovae(backbone=folder, backbone_size=32).fit(toy.images, toy.pairs)
    forward = Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, x: forward(self, x) + 1e6)
    with warnings.catch_warnings(action="error", category=InputWarning):
        assert np.isfinite(ranker.predict(1 - toy.images)).all()


def test_tables_and_folders_without_a_model_are_refused(toy, rovae, folder, tmp_path):
    with pytest.raises(InputError, match="needs grey or colour images"):
        rovae(backbone=folder).fit(toy.features, toy.pairs)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="could not be loaded"):
        rovae(backbone=tmp_path).fit(toy.images, toy.pairs)


SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION = SIZES | {"image_size": 48, "patch_size": 16}
BOTH = {"vision_config": VISION, "text_config": SIZES | {"vocab_size": 50}}
PIXELS = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def vit(path, seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    network = transformers.ViTModel(transformers.ViTConfig(**VISION)).to(dtype)
    network.save_pretrained(path)
    return network.float().eval()


def pooled(network, pixels):
    hidden = network(pixel_values=pixels, interpolate_pos_encoding=True).last_hidden_state.detach()
    return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], -1)


def test_other_weights_are_refused_by_a_saved_model_and_miss_the_cache(toy, rovae, tmp_path):
    vit(tmp_path / "encoder")
    arguments = {"backbone": tmp_path / "encoder", "backbone_size": 32}
    first = rovae(**arguments).fit(toy.images, toy.pairs)
    first.save(tmp_path / "model")
    scores = first.predict(toy.images)
    vit(tmp_path / "encoder", seed=1)
    with pytest.raises(InputError, match="other weights"):
        unbraid.load(tmp_path / "model").predict(toy.images)
    second = rovae(**arguments).fit(toy.images, toy.pairs)
    assert not np.allclose(second.predict(toy.images), scores)
    vit(tmp_path / "encoder")
    np.testing.assert_allclose(unbraid.load(tmp_path / "model").predict(toy.images), scores)


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("ViTImageProcessor", {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}),
        ("ViTImageProcessor", {"do_normalize": False}),
        ("ViTImageProcessor", {"do_rescale": False}),
        ("MobileViTImageProcessor", {"do_flip_channel_order": True}),
    ],
)
def test_pixels_are_prepared_as_the_checkpoint_says(processor, options, tmp_path):
    network, processor = vit(tmp_path), getattr(transformers, processor)(**options)
    processor.save_pretrained(tmp_path)
    images = (255 * PIXELS).to(torch.uint8)
    expected = processor(list(images), do_resize=False, do_center_crop=False, return_tensors="pt")
    found = Backbone(str(tmp_path), 32)(images / 255)
    torch.testing.assert_close(found, pooled(network, expected["pixel_values"].float()), atol=1e-4, rtol=0)


def test_without_own_colours_only_the_mean_and_deviation_count(tmp_path):
    network = vit(tmp_path)
    transformers.ViTImageProcessor(do_normalize=False).save_pretrained(tmp_path)
    cpu, items = torch.device("cpu"), as_items(PIXELS)
    saved = Inputs.fit(items, tmp_path, 32, cpu, False).to_dict()
    saved["pretrained"] |= {"checksum": None, "own_colours": False}
    found = Inputs.from_dict(saved).pretrained.features(items, cpu)
    np.testing.assert_allclose(found, pooled(network, 2 * PIXELS - 1), atol=1e-5)


@pytest.mark.parametrize(("kind", "config"), [("CLIP", BOTH), ("Siglip", BOTH), ("ViTMAE", VISION)])
def test_two_towers_and_masked_autoencoders_see_the_whole_image_every_time(kind, config, tmp_path):
    config = getattr(transformers, f"{kind}Config")(**config)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(tmp_path)
    backbone, state = Backbone(str(tmp_path), 32), torch.get_rng_state()
    features = backbone(PIXELS)
    assert features.shape == (3, 16)
    assert torch.equal(features, backbone(PIXELS)) and torch.equal(state, torch.get_rng_state())
    for row, column in [(0, 0), (0, 16), (16, 0), (16, 16)]:
        changed = PIXELS.clone()
        changed[..., row : row + 16, column : column + 16] = 0
        assert not torch.allclose(backbone(changed), features)


def test_bfloat16_weights_give_float32_features(tmp_path):
    network = vit(tmp_path, dtype=torch.bfloat16)
    backbone = Backbone(str(tmp_path), 32)
    torch.testing.assert_close(backbone(PIXELS), pooled(network, (PIXELS - backbone.mean) / backbone.std))


def test_a_model_with_missing_weights_is_refused(tmp_path):
    vit(tmp_path)
    transformers.ViTConfig(**VISION | {"num_hidden_layers": 2}).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no weights for"):
        Backbone(str(tmp_path), 32)


def test_a_model_on_the_hub_is_known_by_its_files_and_keeps_its_revision(
    toy, rovae, folder, monkeypatch, tmp_path
):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, revision, **__: asked.append(revision) or folder
    )
    ranker = rovae(backbone="some-lab/encoder", backbone_size=32).fit(toy.images, toy.pairs)
    ranker.save(tmp_path)
    np.testing.assert_allclose(unbraid.load(tmp_path).predict(toy.images), ranker.predict(toy.images))
    assert asked == [None, folder.name]


def test_a_backbone_is_found_after_a_move_by_its_checksum(toy, diva, tmp_path):
    vit(tmp_path / "old/encoders/vit")
    fitted = diva(backbone=tmp_path / "old/encoders/vit", backbone_size=32).fit(toy.images, toy.y)
    fitted.save(tmp_path / "old/model")
    expected = fitted.predict_proba(toy.images)
    project = (tmp_path / "old").rename(tmp_path / "new")
    vit(project / "model/vit", seed=1)  # of the same name, and nearer
    loaded = unbraid.load(project / "model")
    assert loaded.backbone == str(project / "encoders/vit")
    np.testing.assert_allclose(loaded.predict_proba(toy.images), expected)

    renamed = (project / "encoders/vit").rename(tmp_path / "renamed")
    with pytest.raises(InputError, match=r"is gone\. Give its new folder as backbone"):
        unbraid.load(project / "model").predict(toy.images)
    with pytest.raises(InputError, match="other weights"):
        unbraid.load(project / "model", backbone=project / "model/vit")
    unbraid.load(project / "model", backbone=renamed).save(tmp_path / "again")
    np.testing.assert_allclose(unbraid.load(tmp_path / "again").predict_proba(toy.images), expected)


def test_a_safetensors_file_that_nothing_reads_is_no_change(toy, diva, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "encoder")
    fitted = diva(backbone=copy, backbone_size=32).fit(toy.images, toy.y)
    fitted.save(tmp_path / "model")
    (copy / "adapter.safetensors").write_bytes(b"another tool's download")
    found = unbraid.load(tmp_path / "model").predict_proba(toy.images)
    np.testing.assert_allclose(found, fitted.predict_proba(toy.images))

    sums = [hashlib.sha256(path.read_bytes()).hexdigest() for path in copy.iterdir()]
    as_in_format_2 = hashlib.sha256("".join(sorted(sums)).encode()).hexdigest()
    older = unbraid.load(tmp_path / "model")
    older.inputs_.pretrained.checksum = as_in_format_2
    with pytest.raises(InputError, match="other weights"):
        older.predict_proba(toy.images)
    older.inputs_.pretrained.spare_weights = ["*.safetensors"]
    np.testing.assert_allclose(older.predict_proba(toy.images), found)


class GatedHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET


def test_a_gated_model_says_how_to_get_access(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "cache_dir": tmp_path, "token": False}
        download = partial(huggingface_hub.snapshot_download, **settings)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(InputError, match=r"gated.*huggingface\.co/some-lab/encoder.*hf auth login"):
            Backbone("some-lab/encoder", 32)
        hub.shutdown()


def test_an_unwritable_cache_only_costs_time(toy, diva, folder, monkeypatch, tmp_path):
    fitted = diva(backbone=folder, backbone_size=32).fit(toy.images, toy.y)
    expected = fitted.predict_proba(toy.images)
    (tmp_path / "file").touch()
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "file/cache"))
    with pytest.warns(unbraid.InputWarning, match="Set UNBRAID_CACHE") as caught:
        np.testing.assert_allclose(fitted.predict_proba(toy.images), expected, atol=1e-6)
    assert len(caught) == 1


def test_only_the_first_process_writes_the_cache(toy, folder, monkeypatch, tmp_path):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path))
    for rank, entries in (("1", 0), ("0", 60)):
        monkeypatch.setenv("RANK", rank)
        Inputs.fit(as_items(toy.images), folder, 32, torch.device("cpu"), False)
        assert len(list(tmp_path.rglob("*.npy"))) == entries
