"""Rows without a domain, and a fit without any label."""

import numpy as np
import pytest
import torch
from pyro import poutine

import unbraid
from unbraid import InputError, models
from unbraid.inference import Objective

random = np.random.default_rng(0)
Y, D = np.arange(180) % 2, np.arange(180) // 2 % 3
SHIFTS = 2 * random.normal(size=(3, 8))
X = 3 * np.outer(Y, random.normal(size=8)) + SHIFTS[D] + 0.5 * random.normal(size=(180, 8))
SOME_D = np.where(np.arange(180) < 90, np.array(["a", "b", "c"], object)[D], None)
SOME_Y = np.where(np.arange(180) % 5 == 0, -1, Y)


@pytest.mark.parametrize("shortcut", [False, True])
def test_an_unknown_domain_is_summed_out_like_the_class_in_value_and_gradient(diva, shortcut):
    fitted = diva(objective="paper", latent_dim=2, beta=0.5).fit(X, SOME_Y, SOME_D)
    model, guide = fitted.model_, fitted.guide_
    batch = fitted.batch(X[85:96], SOME_Y[85:96], SOME_D[85:96])
    objective = Objective(model, guide, 1, shortcut=shortcut).eval()
    assert objective.adds_up(batch)

    def loss(**changes):
        torch.manual_seed(0)
        return objective(**batch | changes)[0]

    found = loss() - loss(d=batch["d"].clamp(min=0), located=None)
    torch.manual_seed(0)
    z_d = poutine.trace(guide.latents).get_trace(batch["x"]).nodes["z_d"]["value"][5:]
    log_q = guide.classifier_d(z_d).logits.T
    log_p = 0.5 * model.prior_d(torch.arange(3)[:, None]).log_prob(z_d)
    summed = (log_q.exp() * (log_q + np.log(3) - log_p)).sum()
    expected = summed + (log_p[0] + batch["alpha_d"] * log_q[0]).sum()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-2)
    parameters = list(objective.parameters())
    ours, theirs = (torch.autograd.grad(v, parameters, materialize_grads=True) for v in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-2)


def test_rows_without_a_domain_train_the_classifier_and_leave_the_sites_effects_right(diva):
    only_there = np.where(np.arange(180) < 90, -1, Y)
    fitted = diva(max_steps=60, batch_size=60).fit(X, only_there, SOME_D)
    assert fitted.domains_.tolist() == ["a", "b", "c"] and {"d", "classify_d"} <= set(fitted.history_)
    assert fitted.score(X, Y) > 0.95
    effects = fitted.population_.effects().xs(0, level="class") * X.std(0)
    np.testing.assert_allclose(effects, SHIFTS - SHIFTS.mean(0), atol=0.6)
    assert fitted.to_arviz(2, rows=[0, 179]).constant_data["domain"].values.tolist() == ["a", ""]


def test_the_plain_classifier_takes_rows_without_a_domain_too():
    plain = unbraid.PlainClassifier(max_steps=30, random_state=0, progress=False, device="cpu")
    assert plain.fit(X, Y, SOME_D).score(X, Y) > 0.95


def test_unknown_domains_need_a_known_one_and_a_story_that_samples_them(diva):
    class Careless(models.DIVAModel):
        def forward(self, x, d, y, share, beta, **others):
            super().forward(x, d, y, share=share, beta=beta)

    with pytest.raises(InputError, match="180 of 180 rows have none"):
        diva().fit(X, Y, [None] * 180)
    with pytest.raises(InputError, match="Some rows have no 'd'"):
        diva(model=Careless).fit(X, Y, SOME_D)


def test_a_fit_without_labels_learns_the_sites_and_says_what_it_cannot_do(diva, tmp_path):
    diva(max_steps=60).fit(X, None, domains=D).save(tmp_path)
    fitted = unbraid.load(tmp_path, device="cpu")
    assert not len(fitted.classes_) and fitted.weights_.keys() == {"alpha_d", "alpha_y", "beta"}

    def gap(rows):
        return np.ptp([rows[site == D].mean(0) for site in range(3)], axis=0).mean()

    assert gap(fitted.swap(X, domain=0)) < gap(X) / 2
    assert fitted.population_.effects().shape == (3, 8)
    assert fitted.sample(2).shape == (2, 8) and np.isfinite(fitted.score_samples(X[:2], draws=2)).all()
    assert set(fitted.to_arviz(2, X=X[:3]).posterior) == {"z_d", "z_x", "z_y"}
    for answer in (fitted.predict, fitted.adapt, lambda X: fitted.score(X, Y), lambda X: fitted.swap(X, y=0)):
        with pytest.raises(InputError, match="fitted without labels"):
            answer(X)
    with pytest.raises(InputError, match="validation_fraction needs labels"):
        diva(validation_fraction=0.2).fit(X, None, D)
    with pytest.raises(InputError, match="Label some rows, or give their domains"):
        diva().fit(X)


def test_images_take_missing_domains_and_labels_too(toy, diva):
    fitted = diva().fit(toy.images, None, np.where(toy.t > 0.3, toy.domains.astype(object), None))
    assert fitted.swap(toy.images, domain="north").shape == toy.images.shape
