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
from unbraid.base.pretrained import PretrainedTexts
from unbraid.data import as_items
from unbraid.networks.model_files import ModelFiles
from unbraid.networks.text_backbones import text_backbone

transformers = pytest.importorskip("transformers")
library = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

CPU = torch.device("cpu")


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
    listed = [
        {"name": str(i), "path": f"{i}_{step}" if i else "", "type": f"sentence_transformers.models.{step}"}
        for i, step in enumerate(steps)
    ]
    (path / "1_Pooling").mkdir()
    (path / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 8} | pooling))
    (path / "modules.json").write_text(json.dumps(listed))
    (path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": tokens}))
    return str(path)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda hidden: hidden.mean(0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, lambda hidden: hidden[0]),
        ({"pooling_mode": "max"}, lambda hidden: hidden.amax(0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}, lambda hidden: hidden[-1]),
    ],
)
@pytest.mark.parametrize("with_steps", [True, False])
def test_tokens_are_pooled_as_the_checkpoint_says(encoder, tmp_path, pooling, pool, with_steps):
    name = with_recipe(encoder, tmp_path, pooling, ("Transformer", "Pooling", "Normalize"))
    backbone = text_backbone(name, ModelFiles(tmp_path, with_steps=with_steps))
    network = transformers.BertModel.from_pretrained(encoder)
    expected = pool(network(torch.tensor([[2, 5, 8, 3]])).last_hidden_state[0]).detach()
    torch.testing.assert_close(backbone(["good film", "bad " * 9])[0], expected / expected.norm())


def features(folder, texts):
    """As a new fit computes them."""
    pretrained = PretrainedTexts(name=str(folder), column=None)
    pretrained.identify()
    return pretrained.features(as_items(texts), CPU)


def change(path, **settings):
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | settings))


def with_prompt_and_limits(encoder, path):
    with_recipe(encoder, path, {}, tokens=20)
    change(path / "tokenizer_config.json", model_max_length=6)
    prompt = {"prompts": {"query": "film "}, "default_prompt_name": "query"}
    change(path / "config_sentence_transformers.json", truncate_dim=5, **prompt)
    return path


def mean_of_tokens(encoder, *tokens):
    network = transformers.BertModel.from_pretrained(encoder)
    return network(torch.tensor([tokens])).last_hidden_state[0].mean(0).detach().numpy()


def test_a_models_own_prompt_length_and_width_are_used(encoder, tmp_path):
    found = features(with_prompt_and_limits(encoder, tmp_path), ["good " * 10])
    np.testing.assert_allclose(found[0], mean_of_tokens(encoder, 2, 8, *[5] * 10, 3)[:5], atol=1e-5)


def test_without_steps_there_is_no_prompt(encoder, tmp_path):
    folder = with_prompt_and_limits(encoder, tmp_path)
    features(folder, ["good " * 10])  # which fills the cache with the new ones
    saved = PretrainedTexts(
        name=str(folder), column=None, checksum=ModelFiles(folder).checksum(), with_steps=False
    )
    with pytest.warns(InputWarning, match="first 6 tokens"):
        found = PretrainedTexts(**saved.to_dict()).features(as_items(["good " * 10]), CPU)
    np.testing.assert_allclose(found[0], mean_of_tokens(encoder, 2, 5, 5, 5, 5, 3), atol=1e-5)


def test_a_changed_prompt_is_refused(encoder, tmp_path):
    pretrained = PretrainedTexts(name=with_recipe(encoder, tmp_path, {}), column=None)
    pretrained.identify()
    change(tmp_path / "config_sentence_transformers.json", prompts={"q": "bad "}, default_prompt_name="q")
    with pytest.raises(InputError, match="other weights or settings"):
        PretrainedTexts(**pretrained.to_dict()).features(as_items(["good"]), CPU)


@pytest.mark.parametrize("layout", ["dense", "subfolder", "static"])
def test_other_layouts_give_the_librarys_own_features(encoder, tmp_path, layout):
    steps = [modules.Transformer(str(encoder)), modules.Pooling(8, "weightedmean"), modules.Dense(8, 3)]
    steps[0].save_in_root = layout != "subfolder"
    if layout == "static":
        steps = [modules.StaticEmbedding(steps[0].tokenizer, embedding_dim=4)]
    model = library.SentenceTransformer(modules=steps, device="cpu")
    model.save(str(tmp_path), create_model_card=False)
    texts = ["good film", "bad , bad film"]
    np.testing.assert_allclose(features(tmp_path, texts), model.encode(texts), atol=1e-5)


def test_a_vocabulary_alone_and_half_of_t5_are_enough(encoder, tmp_path):
    shutil.copytree(encoder, tmp_path / "bert", ignore=shutil.ignore_patterns("tokenizer*"))
    np.testing.assert_allclose(features(tmp_path / "bert", ["good"])[0], mean_of_tokens(encoder, 2, 5, 3))
    shutil.copytree(encoder, tmp_path / "t5")
    config = transformers.T5Config(vocab_size=9, d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1)
    network = transformers.T5EncoderModel(config).eval()
    network.save_pretrained(tmp_path / "t5")
    expected = network(torch.tensor([[2, 5, 3]])).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(features(tmp_path / "t5", ["good"]), expected, atol=1e-5)


@pytest.mark.parametrize("pooling", [None, {"pooling_mode": "max"}])
def test_a_text_without_tokens_gets_zeros(encoder, tmp_path, pooling):
    if pooling:
        with_recipe(encoder, tmp_path, pooling)
    shutil.copytree(encoder, tmp_path, dirs_exist_ok=True)
    change(tmp_path / "tokenizer.json", post_processor=None)  # as GPT-2, which adds no token of its own
    change(tmp_path / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    backbone = text_backbone(str(tmp_path))
    empty, good = backbone(["", "good"])
    assert (empty == 0).all() and (backbone([""]) == 0).all()
    np.testing.assert_allclose(good, mean_of_tokens(encoder, 5), atol=1e-5)


def test_missing_weights_and_a_models_own_code_are_refused(encoder, tmp_path):
    name = with_recipe(encoder, tmp_path, {})
    change(tmp_path / "config.json", num_hidden_layers=2)
    with pytest.raises(InputError, match="has no weights for"):
        text_backbone(name)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (tmp_path / "modules.json").write_text(json.dumps([{"name": "0", "path": "", "type": "own.Step"}]))
    with pytest.raises(InputError, match=r"own\.Step"):
        text_backbone(name)
    assert not (tmp_path / "ran").exists()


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
    with pytest.raises(InputError, match=r"lacks columns .*: 'review'"):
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
    with pytest.warns(InputWarning, match=r"1 item\(s\) have no text"):
        rovae(backbone=encoder).fit([None, *texts[1:]], toy.pairs)
    with pytest.warns(InputWarning, match="first 50 tokens of 59 long"):
        rovae(backbone=with_recipe(encoder, tmp_path / "a", {}, tokens=50)).fit(
            ["good", *texts[1:]], toy.pairs
        )


def test_the_command_line_ranks_texts_and_scores_new_ones(toy, encoder, texts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)
    pd.DataFrame({"review": texts}).rename_axis("id").to_csv("texts.csv")
    toy.votes.to_csv("votes.csv", index=False)
    pd.DataFrame({"review": ["bad film, " * 20, "good film, " * 20], "year": [1990, 2005]}).to_csv(
        "new.csv", index=False
    )
    assert "backbone" in refused("fit rovae texts.csv votes.csv -o run")
    shutil.copytree(encoder, "mine")
    succeeds("fit rovae texts.csv votes.csv --backbone mine --steps 60 --seed 0 -o run")
    assert texts[0].strip() in (tmp_path / "run/report.html").read_text()
    succeeds("predict run new.csv -o scores.csv")
    bad, good = pd.read_csv("scores.csv")["score"]
    assert bad < good
    (tmp_path / "mine").rename(tmp_path / "renamed")
    assert "as --backbone" in refused("predict run new.csv -o again.csv")
    succeeds("predict run new.csv --backbone renamed -o again.csv")
    assert pd.read_csv("again.csv")["score"].tolist() == [bad, good]


def test_votes_may_hold_the_texts_themselves(encoder, texts):
    votes = pd.DataFrame({"chosen": texts[:20], "rejected": texts[20:40]})
    ranker = unbraid.ROVAE(backbone=str(encoder), max_steps=2).fit(None, votes)
    assert set(ranker.scores().index) == {text.strip() for text in texts[:40]}
    assert ranker.predict(["good film"]).shape == (1,)
    with pytest.raises(InputError, match="X is None"):
        unbraid.ROVAE(backbone=str(encoder)).fit(None, [[0, 1]])
