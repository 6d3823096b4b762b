import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import unbraid
from unbraid import InputError, InputWarning


@pytest.fixture(scope="module")
def classifier(toy, diva):
    names = np.array(["low", "middle", "high", None], dtype=object)[toy.some_y]
    return diva(max_steps=150).fit(toy.features, names, toy.domains)


def test_diva_learns_from_partly_labelled_rows(toy, classifier):
    assert classifier.classes_.tolist() == ["high", "low", "middle"]
    assert classifier.score(toy.features, np.array(["low", "middle", "high"])[toy.y]) > 0.85
    np.testing.assert_allclose(classifier.predict_proba(toy.features).sum(1), 1)


def test_samples_and_reconstructions_are_in_the_users_units(toy, classifier):
    assert np.abs(classifier.decode(classifier.encode(toy.features)) - toy.features)[:, :2].mean() < 10
    low, high = (classifier.sample(50, y=name, random_state=0)[:, 0].mean() for name in ("low", "high"))
    assert low + 25 < high
    assert (
        classifier.swap(toy.features, y="low")[:, 0].mean() + 25
        < classifier.swap(toy.features, y="high")[:, 0].mean()
    )
    with pytest.raises(InputError, match="'huge', which was not seen"):
        classifier.sample(y="huge")


def test_a_prediction_uses_the_mean_of_z_y_and_not_its_batch(toy, classifier, diva):
    alone = classifier.predict_proba(toy.features[7:8])[0]
    np.testing.assert_allclose(alone, classifier.predict_proba(toy.features)[7], atol=1e-5)
    network = diva(calibrate=False).fit(toy.features, toy.y)
    z_y = torch.from_numpy(network.encode(toy.features)["z_y"])
    chances = network.guide_.classifier_y(z_y).probs.detach()
    np.testing.assert_allclose(network.predict_proba(toy.features), chances, atol=1e-5)


def test_a_domain_without_labels_has_its_own_index(toy, diva):
    domains = np.where(toy.some_y < 0, "a new one", toy.domains)
    fitted = diva().fit(toy.features, toy.some_y, domains)
    assert fitted.domains_.tolist() == ["a new one", "north", "south"]
    assert fitted.domains_[fitted.batch(toy.features, toy.some_y, domains)["d"]].tolist() == domains.tolist()


@pytest.mark.parametrize(("rows", "classes", "batch_size"), [(2, 2, 100), (21, 7, 20), (21, 3, 1)])
def test_any_number_of_rows_and_classes(toy, diva, rows, classes, batch_size):
    fitted = diva(batch_size=batch_size).fit(toy.images[:rows], np.arange(rows) % classes)
    assert fitted.predict_proba(toy.images[:1]).shape == (1, classes)


@pytest.mark.parametrize("shape", [(6, 5, 7), (6, 3, 9, 40), (6, 70, 33, 3), (6, 1)])
def test_any_shape_of_x_comes_back_as_it_was_given(rovae, diva, shape):
    X = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for estimator in (rovae().fit(X, [[0, 1], [2, 3]]), diva().fit(X, [0, 1] * 3)):
        assert estimator.decode(estimator.encode(X)).shape == shape
        assert estimator.sample(6, noise=True).shape == shape


def test_tables_with_text_and_missing_cells(toy, rovae):
    frame = pd.DataFrame({"size": toy.t, "ward": toy.domains}, index=[f"p{i:03}" for i in range(60)])
    frame.iloc[3] = None
    votes = pd.DataFrame(frame.index.to_numpy()[toy.pairs], columns=["winner", "loser"])
    ranker = rovae().fit(frame, votes)
    np.testing.assert_array_equal(ranker.predict(frame[["ward", "size"]]), ranker.predict(frame))
    assert ranker.trust()["winner"].tolist() == votes["winner"].tolist()
    assert set(ranker.sample(9)["ward"]) <= {"north", "south"}


def test_default_weights_scale_with_the_size_of_x(rovae, diva):
    small, large = (np.zeros((4, side, side), np.uint8) for side in (32, 64))
    for make, target, weight in ((rovae, [[0, 1]], "alpha"), (diva, [0, 1, 0, 1], "alpha_y")):
        first, second = (make(max_steps=0).fit(X, target).weights_[weight] for X in (small, large))
        assert second == pytest.approx(4 * first)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [("labelled", [0.75, 0.25]), ("uniform", [0.5, 0.5]), ({"b": 0.9, "a": 0.1}, [0.1, 0.9])],
)
def test_the_class_prior_can_be_set(toy, diva, prior, expected):
    fitted = diva(class_prior=prior).fit(toy.features[:5], ["a", "a", "b", None, "a"])
    np.testing.assert_allclose(fitted.model_.prior_class().probs, expected)


def test_whether_minus_one_is_a_class_is_settled_in_fit(toy, diva):
    signed = diva().fit(toy.features, np.where(toy.t > 0.5, 1, -1))
    assert signed.score(toy.features, [-1] * 60) == np.mean(signed.predict(toy.features) == -1)
    partly = diva().fit(toy.features, toy.some_y)
    assert partly.score(toy.features[:2], [-1, 1]) == (partly.predict(toy.features)[1] == 1)


def test_held_out_rows_and_votes_do_not_reach_training(toy, rovae, diva):
    first = diva(validation_fraction=0.3).fit(toy.features, toy.some_y, toy.domains)
    assert (toy.some_y[first.held_out_] >= 0).all()
    assert first.validation_score_ == first.score(toy.features[first.held_out_], toy.y[first.held_out_])

    ranker = rovae(validation_fraction=0.3).fit(toy.features, toy.pairs)
    turned = np.where(ranker.held_out_[:, None], toy.pairs[:, ::-1], toy.pairs)
    other = rovae(validation_fraction=0.3).fit(toy.features, turned)
    np.testing.assert_array_equal(other.predict(toy.features), ranker.predict(toy.features))
    assert other.validation_score_ == pytest.approx(1 - ranker.validation_score_)
    pairs = [{frozenset(pair) for pair in toy.pairs[side]} for side in (ranker.held_out_, ~ranker.held_out_)]
    assert not pairs[0] & pairs[1]


def test_the_scikit_learn_protocol(toy, rovae, diva):
    ranker = rovae(trust="none").set_params(trust="mixture")
    assert clone(ranker).get_params()["trust"] == "mixture"
    assert "trust='mixture'" in repr(ranker)
    first = ranker.fit(toy.features, toy.pairs).predict(toy.features)
    np.testing.assert_array_equal(ranker.fit(toy.features, toy.pairs).predict(toy.features), first)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ranker)).predict(toy.features), first)
    assert not hasattr(clone(ranker), "model_")
    assert cross_val_score(diva(), toy.features, toy.y, cv=2, params={"domains": toy.domains}).shape == (2,)


def test_a_failed_fit_leaves_the_earlier_one_whole(toy, diva):
    fitted = diva().fit(toy.features, toy.y)
    before = fitted.predict(toy.features)
    with pytest.raises(InputError, match="beta"):
        fitted.set_params(beta=0).fit(toy.images, toy.domains)
    np.testing.assert_array_equal(fitted.predict(toy.features), before)


def test_what_is_left_out_is_counted_and_keeps_its_row(toy, rovae):
    votes = pd.DataFrame({"winner": [0, 1, 2, 3], "loser": [1, 1, 3, 4], "tie": [False, False, True, False]})
    with pytest.warns(InputWarning, match="1 that compare an item with itself and 1 ties"):
        table = rovae(trust="gaussian").fit(toy.features, votes).trust()
    assert table["p_wrong"].isna().tolist() == table["s_mean"].isna().tolist() == [False, True, True, False]


def with_pixel(images, value):
    images = images.copy()
    images[4, 2, 2] = value
    return images


BAD_DATA = {
    r"shape \(60,\)": lambda toy: (unbraid.ROVAE, toy.t, toy.pairs),
    "image 4 has NaN": lambda toy: (unbraid.ROVAE, with_pixel(toy.images, np.nan), toy.pairs),
    r"must lie in \[0, 1\]": lambda toy: (unbraid.DIVA, with_pixel(toy.images, 255), toy.y),
    "60": lambda toy: (unbraid.ROVAE, toy.images, [[0, 60]]),
    "-1": lambda toy: (unbraid.ROVAE, toy.images, [[0, -1]]),
    r"\(m, 2\)": lambda toy: (unbraid.ROVAE, toy.images, toy.pairs.T),
    "only ties and self-comparisons": lambda toy: (unbraid.ROVAE, toy.images, [[3, 3]]),
    "only one class, 'a'": lambda toy: (unbraid.DIVA, toy.images, ["a"] * 60),
    "no labelled row": lambda toy: (unbraid.DIVA, toy.images, [None] * 60),
    "59": lambda toy: (unbraid.DIVA, toy.images, toy.y[1:]),
    "another order": lambda toy: (
        unbraid.DIVA,
        pd.DataFrame(toy.features),
        pd.Series(toy.y).sample(frac=1, random_state=0),
    ),
}


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("unbraid.base.estimator.train", lambda *_, **__: pytest.fail("training started"))


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_is_refused_before_training(toy, message, no_training):
    kind, X, target = BAD_DATA[message](toy)
    with pytest.raises(InputError, match=message):
        kind().fit(X, target)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("trust", "vovae"),
        ("architecture", "huge"),
        ("alpha", 0),
        ("beta", float("nan")),
        ("sigma_w", -1),
        ("max_steps", 2.5),
        ("batch_size", 0),
        ("device", "gpu"),
        ("random_state", "x"),
        ("patience", 3),
        ("validation_fraction", 1),
        ("reliability_prior", 0.9),
        ("class_prior", [0.5, 0.5]),
        ("class_prior", [0.5, 0.5, 0.5]),
    ],
)
def test_a_bad_argument_is_named(toy, rovae, diva, name, value, no_training):
    make, target = (diva, toy.y) if name in ("class_prior", "architecture") else (rovae, toy.pairs)
    with pytest.raises(InputError, match=name):
        make(**{name: value}).fit(toy.features, target)


@pytest.mark.parametrize("kind", ["ROVAE", "DIVA"])
@pytest.mark.parametrize("method", ["predict", "encode", "decode", "sample", "save", "to_arviz"])
def test_use_before_fit(kind, method):
    with pytest.raises(NotFittedError, match="not fitted") as caught:
        getattr(getattr(unbraid, kind)(), method)(1)
    assert isinstance(caught.value, InputError)


def test_decode_checks_its_latents(toy, classifier):
    latents = classifier.encode(toy.features)
    with pytest.raises(InputError, match="keys"):
        classifier.decode({"z_y": latents["z_y"]})
    with pytest.raises(InputError, match="'z_y'"):
        classifier.decode(latents | {"z_y": latents["z_y"][:5]})


def test_small_groups_still_give_a_validation_split(toy, diva):
    for seed in range(3):
        fitted = diva(max_steps=0, validation_fraction=0.1, random_state=seed)
        assert fitted.fit(toy.features[:20], toy.y[:20], toy.domains[:20]).held_out_.sum() == 2
