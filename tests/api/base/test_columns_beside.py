"""Columns beside texts and images, and votes that hold their own texts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cli_support import refused, skip_drawing, succeeds, write_inputs

import unbraid
from unbraid import InputError
from unbraid.data import as_items

transformers = pytest.importorskip("transformers")
FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
SIZES = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader")
    (path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\ngood\nno")
    transformers.BertTokenizerFast.from_pretrained(path).save_pretrained(path)
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **SIZES)).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer")
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **SIZES)).save_pretrained(path)
    return path


def test_columns_beside_texts_are_learned_from_and_saved(toy, rovae, reader, tmp_path):
    """The texts say nothing, so only the column can give the scores of new items."""
    frame = pd.DataFrame({"length": toy.t, "body": ["good film", "no film"] * 30})
    frame["site"] = pd.Categorical(toy.domains)
    ranker = rovae(backbone=reader, max_steps=60).fit(frame[:45], toy.pairs[(toy.pairs < 45).all(1)])
    assert ranker.inputs_.preprocessor.feature_names[-3:] == ["length", "site=north", "site=south"]
    scores = ranker.predict(frame)
    assert np.corrcoef(scores[45:], toy.t[45:])[0, 1] > 0.9
    ranker.save(tmp_path / "model")
    frame.iloc[:, ::-1].to_csv(tmp_path / "new.csv")
    loaded = unbraid.load(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(loaded.predict(tmp_path / "new.csv"), scores, atol=1e-5)
    succeeds(f"predict {tmp_path}/model {tmp_path}/new.csv -o {tmp_path}/scores.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["score"], scores, atol=1e-4)
    with pytest.raises(InputError, match=r"lacks columns.*'length', 'site'"):
        loaded.predict(list(frame["body"]))


def test_texts_that_all_differ_are_still_read_beside_numbers(toy, rovae, reader, tmp_path):
    pd.DataFrame({"body": [f"good {k}" for k in range(60)], "length": toy.t}).to_csv(
        tmp_path / "t.csv", index=False
    )
    inputs = rovae(backbone=reader).fit(tmp_path / "t.csv", toy.pairs).inputs_
    assert (inputs.pretrained.column, inputs.beside) == ("body", {"length": "number"})


def test_columns_beside_images_follow_their_ids(toy, diva, viewer, tmp_path):
    images = np.random.default_rng(0).random((60, 8, 8))
    table = pd.DataFrame({"size": toy.t})
    items = as_items(images, columns=table[::-1])
    classifier = diva(backbone=viewer, backbone_size=32, max_steps=60).fit(items.take(slice(45)), toy.y[:45])
    classifier.save(tmp_path)
    assert unbraid.load(tmp_path, device="cpu").score(items.take(slice(45, 60)), toy.y[45:]) > 0.7
    with pytest.raises(InputError, match=r"'size'.*columns="):
        classifier.predict(images)
    with pytest.raises(InputError, match=r"no row for 1 image.*'0'"):
        as_items(images, columns=table[1:])
    with pytest.raises(InputError, match="Give a backbone"):
        diva().fit(items, toy.y)


def test_the_command_line_keeps_labels_out_of_the_columns(toy, viewer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)
    write_inputs(tmp_path, toy)
    model = f"--backbone {viewer} --backbone-size 32 --steps 2 --no-refit"
    succeeds(f"fit diva images everything.csv --columns everything.csv --exclude c {model} -o run")
    assert list(unbraid.load("run").inputs_.beside) == ["a", "b"]
    succeeds("predict run images --columns features.csv -o new.csv")
    assert "--columns" in refused("predict run images -o other.csv")


def test_votes_that_hold_texts_need_no_items(reader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)
    succeeds(f"fit rovae {FAULTS}/text_pairs.jsonl --backbone {reader} --steps 2 -o run")
    scores = pd.read_csv("run/scores.csv", index_col=0)["score"]
    assert (len(scores), len(pd.read_csv("run/trust.csv"))) == (6, 3)
    assert scores["Hello there."] > scores["No."]
    assert len(unbraid.load("run").predict(["Hello.", "No, no."])) == 2
