"""Texts as items, through a tiny untrained encoder in a folder, so that nothing is downloaded."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from cli_support import refused, skip_drawing, succeeds

import unbraid
from unbraid import InputError, InputWarning
from unbraid.networks.text_backbones import TextBackbone

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", ",", "film"]
    (path / "vocab.txt").write_text("\n".join(words))
    transformers.BertTokenizerFast.from_pretrained(path).save_pretrained(path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **sizes)).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def texts(toy):
    """The share of "good" among a text's words is its true score."""
    return ["film, " + "good " * k + "bad " * (59 - k) for k in toy.t.argsort().argsort()]


def with_recipe(encoder, path, pooling, steps=("Transformer", "Pooling"), tokens=100):
    shutil.copytree(encoder, path, dirs_exist_ok=True)
    modules = [
        {"path": f"{i}_{step}", "type": f"sentence_transformers.models.{step}"}
        for i, step in enumerate(steps)
    ]
    (path / "1_Pooling").mkdir()
    (path / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (path / "modules.json").write_text(json.dumps(modules))
    (path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": tokens}))
    return str(path)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda hidden: hidden.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda hidden: hidden[0]),
        ({"pooling_mode": "max"}, lambda hidden: hidden.amax(0)),
        ({"pooling_mode_lasttoken": True}, lambda hidden: hidden[-1]),
    ],
)
def test_tokens_are_pooled_as_the_checkpoint_says_whatever_the_padding(encoder, tmp_path, pooling, pool):
    backbone = TextBackbone(with_recipe(encoder, tmp_path, pooling, ("Transformer", "Pooling", "Normalize")))
    network = transformers.BertModel.from_pretrained(encoder)
    expected = pool(network(torch.tensor([[2, 5, 8, 3]])).last_hidden_state[0]).detach()
    torch.testing.assert_close(backbone(["good film", "bad " * 9])[0], expected / expected.norm())


def test_a_ranker_learns_from_texts_in_any_container_and_opens_again(toy, rovae, encoder, texts, tmp_path):
    frame = pd.DataFrame({"review": texts})
    frame.rename_axis("id").to_csv(tmp_path / "texts.csv")
    seen = toy.pairs[(toy.pairs < 45).all(1)]
    ranker = rovae(backbone=encoder, max_steps=60).fit(frame[:45], seen)
    scores = ranker.predict(texts)
    assert np.corrcoef(scores[45:], toy.t[45:])[0, 1] > 0.8
    ranker.save(tmp_path / "model")
    loaded = unbraid.load(tmp_path / "model", device="cpu")
    for X in (texts, np.array(texts), frame["review"], frame.assign(year=1), tmp_path / "texts.csv"):
        np.testing.assert_allclose(loaded.predict(X), scores, atol=1e-5)
    assert list(loaded.scores(pd.Series(texts[:2], ["b", "a"])).index) == ["b", "a"]
    with pytest.raises(InputError, match="lacks the column 'review'"):
        loaded.predict(frame.rename(columns={"review": "title"}))
    with pytest.raises(InputError, match="fitted on texts"):
        loaded.predict(toy.features)


def test_a_classifier_learns_from_a_list_of_texts(toy, diva, encoder, texts):
    assert (
        diva(backbone=encoder, max_steps=60).fit(texts, toy.y).score(pd.DataFrame({"t": texts}), toy.y) > 0.7
    )


def test_doubts_about_texts_are_named(toy, rovae, encoder, texts, tmp_path):
    with pytest.raises(InputError, match="need a pretrained encoder"):
        rovae().fit(texts, toy.pairs)
    with pytest.raises(InputError, match="several columns of text"):
        rovae(backbone=encoder).fit(pd.DataFrame({"title": texts, "body": texts}), toy.pairs)
    with pytest.raises(InputError, match="no image model"):
        rovae(backbone=encoder).fit(toy.images, toy.pairs)
    with pytest.warns(InputWarning, match="'stars' is left out"):
        rovae(backbone=encoder).fit(pd.DataFrame({"body": texts, "stars": toy.y}), toy.pairs)
    with pytest.warns(InputWarning, match=r"1 item\(s\) have no text"):
        rovae(backbone=encoder).fit([None, *texts[1:]], toy.pairs)
    with pytest.warns(InputWarning, match="first 50 tokens of 59 long"):
        rovae(backbone=with_recipe(encoder, tmp_path / "a", {}, tokens=50)).fit(
            ["good", *texts[1:]], toy.pairs
        )
    with pytest.raises(InputError, match="Dense step"):
        TextBackbone(with_recipe(encoder, tmp_path / "b", {}, ("Transformer", "Pooling", "Dense")))


def test_the_command_line_ranks_texts_and_scores_new_ones(toy, encoder, texts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)
    pd.DataFrame({"review": texts}).rename_axis("id").to_csv("texts.csv")
    toy.votes.to_csv("votes.csv", index=False)
    pd.DataFrame({"review": ["bad film, " * 20, "good film, " * 20], "year": [1990, 2005]}).to_csv(
        "new.csv", index=False
    )
    assert "backbone" in refused("fit rovae texts.csv votes.csv -o run")
    succeeds(f"fit rovae texts.csv votes.csv --backbone {encoder} --steps 60 --seed 0 -o run")
    assert texts[0].strip() in (tmp_path / "run/report.html").read_text()
    succeeds("predict run new.csv -o scores.csv")
    bad, good = pd.read_csv("scores.csv")["score"]
    assert bad < good
