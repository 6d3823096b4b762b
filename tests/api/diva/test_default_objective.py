"""The terms that the default objective adds: their values and gradients, their switches and their use."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import unbraid
from unbraid import InputError, InputWarning, guides, models, networks
from unbraid.data import benchmarks
from unbraid.inference import Objective
from unbraid.inference.sites.effects import column_noise
from unbraid.models import CategoricalPrior

PAPER = {"loss", "x", "y", "z_d", "z_x", "z_y", "classify_d", "classify_y"}


def at_mean(encoder):
    """An encoder without noise, so that a term can be written out by hand."""
    encoder.head.offset = -100.0


def assert_adds(fitted, batch, name, by_hand):
    """The keyword `name=3` adds three times `by_hand()` to the loss, in value and in gradient."""
    objective = Objective(fitted.model_, fitted.guide_).double().eval()
    paper = {key: batch[key] for key in ("d", "y", "labelled", "alpha_d", "alpha_y", "beta")}
    paper["x"] = batch["x"] = batch["x"].double()
    losses = []
    for added in ({}, {name: 3.0}):
        torch.manual_seed(0)
        losses.append(objective(**paper, **added)[0])
    found, expected = losses[1] - losses[0], 3 * by_hand()
    assert expected.abs() > 0.01
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    parameters = list(objective.parameters())
    ours, theirs = (torch.autograd.grad(v, parameters, materialize_grads=True) for v in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["imagined_y", "consistent_y", "weights_y"])
def test_each_class_term_in_value_and_gradient(toy, diva, name):
    parts = {"population": lambda x, d, y: x + (d - y)[:, None], "disturbance": lambda x: -x}
    parts["nudge"] = lambda x: x + 0.5
    fitted = diva(max_steps=40, parts=parts, site_weights={"weights_y": 0})
    fitted.fit(toy.features, toy.some_y, toy.domains)
    guide, batch = fitted.guide_, fitted.batch(toy.features, toy.some_y, toy.domains)
    at_mean(guide.encoder_y)

    def log_q(x):
        return guide.classifier_y(guide.encoder_y(x).mean).logits

    def by_hand():
        x, d, y, known = (batch[key] for key in ("x", "d", "y", "labelled"))
        if name == "imagined_y":
            return -log_q(x + (d - y)[:, None] + 0.5)[known, y[known]].sum()
        if name == "consistent_y":
            top, guess = log_q(x).detach().max(1)
            sure = ~known & (top.exp() > 0.9)
            assert 0 < sure.sum() < (~known).sum()
            return -log_q(-x - 0.5)[sure, guess[sure]].sum()
        layers = [guide.encoder_y.features.layers[i] for i in (0, 3)]
        layers += [guide.encoder_y.head.linear, guide.classifier_y.linear]
        return len(x) * (sum(layer.weight.square().sum() for layer in layers) / 2 - 3 * 3)

    assert_adds(fitted, batch, name, by_hand)


def test_a_latents_own_weight_in_value_and_gradient(toy, diva):
    fitted = diva(max_steps=0).fit(toy.images, toy.some_y, toy.domains)
    model, guide, batch = fitted.model_, fitted.guide_, fitted.batch(toy.images, toy.some_y, toy.domains)

    def two_thirds_of_the_kl():  # a weight of 3 adds it twice
        torch.manual_seed(0)
        q = poutine.trace(guide.latents).get_trace(batch["x"]).nodes["z_x"]
        return 2 / 3 * (q["fn"].log_prob(q["value"]) - model.prior_x().log_prob(q["value"])).sum()

    assert_adds(fitted, batch, "z_x", two_thirds_of_the_kl)


def test_which_terms_a_fit_has(toy, diva):
    class OwnStory(models.DIVAModel):
        def forward(self, x, d, y=None, labelled=None, share=1.0, alpha_d=1.0, alpha_y=1.0, beta=1.0):
            super().forward(x, d, y, labelled, share, alpha_d, alpha_y, beta)

    def added(X=toy.features, domains=toy.domains, **params):
        return set(diva(max_steps=1, **params).fit(X, toy.some_y, domains).history_) ^ PAPER

    assert added(objective="paper") == set()
    assert added() == added(model=OwnStory) == {"imagined_y", "consistent_y", "weights_y"}
    assert added(toy.images, None) == {"consistent_y"}
    assert added(site_weights={"imagined_y": 0, "weights_y": 0}) == {"consistent_y"}
    for wrong in ({"imagine": 1}, {"z_x": 0}, {"imagined_y": -1}, [1]):
        with pytest.raises(InputError, match="site_weights"):
            added(site_weights=wrong)
    with pytest.raises(InputError, match="site_weights needs objective='default'"):
        added(objective="paper", site_weights={"z_x": 2})


@pytest.mark.slow
def test_stock_diva_learns_from_pixels_for_an_unseen_angle_and_is_saved_with_its_population(diva, tmp_path):
    seen, unseen = benchmarks.rotated_digits([0, 20, 40], 30), benchmarks.rotated_digits([60], 30, part=1)
    diva(max_steps=150, batch_size=32).fit(seen.x, seen.y, seen.d).save(tmp_path)
    fitted = unbraid.load(tmp_path, device="cpu")
    assert fitted.score(unseen.x, unseen.y) > 0.6  # chance is 0.1
    assert isinstance(fitted.model_.decoder, networks.ConvolutionalDecoder)
    np.testing.assert_allclose(fitted.population_.effects()["degrees"][[0, 20, 40]], [-20, 0, 20], atol=3)
    first, again, other = (fitted.population_.imagine(seen.x[:4], seen.d[:4], None, s) for s in (0, 0, 1))
    assert first.shape == seen.x[:4].shape and (first == again).all() and (first != other).any()


@pytest.mark.slow
def test_a_small_noisy_table_is_not_overfitted(diva):
    X, y = make_classification(1300, 12, n_clusters_per_class=1, flip_y=0.3, random_state=0)
    fitted = diva(max_steps=200, batch_size=None).fit(X[:300], y[:300])
    linear = LogisticRegression().fit(X[:300], y[:300])
    ours, theirs = (log_loss(y[300:], model.predict_proba(X[300:])) for model in (fitted, linear))
    assert ours < theirs + 0.03


def test_the_prior_does_not_silence_a_classifier_with_few_noisy_labels(diva):
    X, y = make_classification(600, 25, n_clusters_per_class=1, flip_y=0.25, class_sep=0.7, random_state=1)
    fitted = diva(max_steps=100, batch_size=None).fit(X[:40], y[:40])
    assert (
        fitted.score(X[40:], y[40:]) > LogisticRegression().fit(X[:40], y[:40]).score(X[40:], y[40:]) - 0.05
    )


def test_a_tables_effects_are_named(toy, diva):
    table = pd.DataFrame(toy.features, columns=list("abc")).assign(c=5.0 * (toy.domains == "north"))
    population = diva(max_steps=0).fit(table, toy.y, toy.domains).population_
    assert population.effects().loc[("north", 1), "c"] == pytest.approx(1, abs=0.05)
    moved = population.imagine(table, toy.domains, toy.y, random_state=0)
    assert list(moved) == list("abc") and moved["c"].std() < 0.1
    with pytest.raises(InputError, match="one value for each"):
        population.imagine(table, "north")
    assert not hasattr(diva(objective="paper").fit(table, toy.y), "population_")


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 30, 54), (1, 70, 9)])
def test_the_convolutional_decoder_draws_any_size_from_any_width(shape):
    assert networks.ConvolutionalDecoder(shape)(torch.zeros(2, 7)).shape == (2, *shape)


def test_a_disturbed_image_keeps_its_range():
    x = torch.rand(50, 3, 8, 12)
    disturbed = guides.Disturbance()(x)
    assert disturbed.shape == x.shape and 0 <= disturbed.min() <= disturbed.max() <= 1
    assert (disturbed != x).flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("class_prior", {"class_prior": "uniform"}, "every row has a label"),
        (
            "prior_class",
            {"parts": {"prior_class": CategoricalPrior([0.2, 0.3, 0.5])}},
            "every row has a label",
        ),
        ("disturbance", {"parts": {"disturbance": lambda x: x}}, "every row has a label"),
        ("imagined_y", {"site_weights": {"imagined_y": 2}}, "no domain is imagined"),
    ],
)
def test_what_cannot_affect_the_answer_gets_a_warning(toy, diva, name, arguments, reason):
    with pytest.warns(InputWarning, match=f"{name}.* cannot affect .* because {reason}"):
        idle = diva(**arguments).fit(toy.features, toy.y)
    stock = diva().fit(toy.features, toy.y)
    np.testing.assert_array_equal(idle.predict_proba(toy.features), stock.predict_proba(toy.features))
    with warnings.catch_warnings(action="error"):
        diva(**arguments).fit(toy.features, toy.some_y, toy.domains)


def test_a_model_of_counts_holds_at_a_tenth_of_the_depth(diva):
    """The second class has more of the first ten genes, and in training also fewer counts."""
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    counts = random.poisson(np.where(y[:, None], np.repeat([20, 8], 10), 20))
    shallow = random.binomial(counts, 0.1)
    fits = [
        diva(likelihood="counts", max_steps=59, batch_size=100, site_weights={"imagined_y": w})
        for w in (0, 1)
    ]
    without, thinned = (fit.fit(counts, y).score(shallow, y) for fit in fits)
    assert without < 0.7 and thinned > 0.8


def test_only_a_column_of_a_wide_table_that_varies_on_its_own_gets_noise():
    torch.manual_seed(0)
    shared = torch.randn(2000, 3) @ torch.randn(3, 50)
    wide = column_noise(torch.cat([shared, torch.randn(2000, 300)], 1))
    narrow = column_noise(torch.randn(100, 20))
    assert wide[:50].max() < 0.1 and wide[50:].min() > 0.8 and not narrow.any()
