"""Labels, domains and votes that would land on the wrong rows, or among the features."""

import numpy as np
import pandas as pd
import pyro
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unbraid import InputError, InputWarning
from unbraid.guides import DIVAGuide
from unbraid.models import ROVAEModel


@pytest.fixture
def frame(toy):
    return pd.DataFrame(toy.features, columns=["a", "b", "c"])


def test_labels_in_another_order_are_refused_for_every_source(toy, diva, rovae, frame, tmp_path):
    y = pd.Series(toy.y, [f"i{i}" for i in range(60)])
    frame.set_axis(y.index).rename_axis("id").to_csv(tmp_path / "x.csv")
    (tmp_path / "images").mkdir()
    for name, image in zip(y.index, toy.images, strict=True):
        Image.fromarray(np.uint8(255 * image)).save(tmp_path / "images" / f"{name}.png")
    for X, labels in [
        (tmp_path / "x.csv", y[::-1]),
        (tmp_path / "images", y[::-1]),
        (frame.sort_values("a"), pd.Series(toy.y)),
        (frame, pd.DataFrame(toy.y)[::-1]),
    ]:
        with pytest.raises(InputError, match="another order"):
            diva().fit(X, labels)
    domains = pd.Series(toy.domains)
    with pytest.raises(InputError, match="another order"):
        rovae(max_steps=0).fit(frame, toy.pairs, domains).batch(frame, toy.pairs, domains[::-1])
    assert diva(max_steps=0).fit(toy.features[::-1], pd.Series(toy.y)[::-1]).classes_.tolist() == [0, 1, 2]


def test_labels_and_domains_never_become_features(toy, diva, rovae, frame):
    for y in (pd.Series(toy.some_y, name="label"), toy.y):
        with pytest.raises(InputError, match="y is also the column 'label'"):
            diva().fit(frame.assign(label=toy.y), y)
    table = frame.assign(site=toy.domains)
    for domains in (table["site"], toy.domains, list(toy.domains)):
        with pytest.raises(InputError, match="domains is also the column 'site'"):
            rovae().fit(table, toy.pairs, domains)


def test_votes_keep_their_items_through_a_pipeline(toy, rovae, frame):
    shuffled = frame.sample(frac=1, random_state=0)
    pipeline = (
        make_pipeline(StandardScaler(), rovae()).set_output(transform="pandas").fit(shuffled, toy.votes)
    )
    assert pipeline[-1].votes_.ids == list(map(str, shuffled.index))
    assert list(pipeline.transform(shuffled))[:3] == ["u", "v_0", "v_1"]
    with pytest.warns(InputWarning, match="also ids of other rows"):
        rovae().fit(shuffled, toy.pairs)


def test_minus_one_and_a_missing_label_are_both_unlabelled(toy, diva):
    classifier = diva(max_steps=0).fit(toy.features, toy.y % 2)
    assert classifier.batch(toy.features[:3], [-1, 1, None])["labelled"].tolist() == [False, True, False]


def test_predict_goes_through_a_subclass(toy, diva):
    class Negated(DIVAGuide):
        def latents(self, x):
            return super().latents(-x)

    assert diva(guide=Negated, max_steps=40).fit(toy.features, toy.y).score(toy.features, toy.y) > 0.8


def test_a_model_class_that_does_not_suit_the_data_is_named(toy, rovae):
    with pytest.raises(InputError, match="subclass of DomainROVAEModel"):
        rovae(model=ROVAEModel).fit(toy.features, toy.pairs, toy.domains)


def test_stock_pyro_finds_the_graph(toy, rovae):
    ranker = rovae(max_steps=0).fit(toy.images, toy.pairs)
    batch = ranker.batch(toy.images, toy.pairs)
    relations = pyro.infer.inspect.get_model_relations(ranker.model_, model_kwargs=batch)
    assert set(relations["sample_sample"]["vote"]) == {"u", "w_raw", "looks", "reliability"}
