"""The optional penalty on the roughness of q(y | x)."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.distributions import Categorical
from pyro.infer import SVI, TraceEnum_ELBO

import unbraid
from unbraid import InputError
from unbraid.guides import DIVAGuide, SmoothedDIVAGuide
from unbraid.guides.smoothing import roughness
from unbraid.inference import Objective


@pytest.mark.parametrize("steepness", [1.0, 100.0])  # at 100, probabilities round to 1
def test_roughness_of_a_linear_classifier_in_value_and_gradient(steepness):
    w = (steepness * torch.tensor([3.0, 0.0, 4.0, 0.0], dtype=torch.float64)).requires_grad_()
    x = torch.tensor([[1.0, 5, 0, 0], [0, 0, -0.5, 7]], dtype=torch.float64)
    found = roughness(lambda x: Categorical(logits=torch.stack([0 * (x @ w), x @ w], -1)), x, 0.4)

    odds = (x @ w).detach()
    moved = (x - 0.8 * odds.sign()[:, None] * x.new_tensor([0.6, 0, 0.8, 0])) @ w  # 0.4 for each of 4 numbers
    log = torch.nn.functional.logsigmoid
    by_hand = sum(log(side * odds).exp() * (log(side * odds) - log(side * moved)) for side in (1, -1))
    torch.testing.assert_close(found, by_hand)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), w) for value in (found, by_hand)))


def test_smoothing_adds_one_term_that_weighs_gamma_and_reads_no_label(toy, diva):
    def terms(y=toy.some_y, share=1.0, **params):
        fitted = diva(max_steps=0, **params).fit(toy.images, toy.some_y, toy.domains)
        batch = fitted.batch(toy.images, y, toy.domains)
        torch.manual_seed(0)
        with torch.device("meta"), torch.no_grad():
            return Objective(fitted.model_, fitted.guide_)(**batch, share=share)[1]

    plain, smoothed = terms(gamma=2.0), terms(gamma=2.0, smoothing=0.1)
    penalty = smoothed.pop("smooth_y")
    assert penalty > 0 and smoothed.keys() == plain.keys()
    torch.testing.assert_close(terms(None, 0.5, gamma=12.0, smoothing=0.1)["smooth_y"], 3 * penalty)


@pytest.mark.slow
def test_unlabelled_rows_move_the_boundary_into_the_gap(diva):
    y = np.arange(300) % 2
    X = np.random.default_rng(0).normal(6 * y)[:, None]
    X[:2, 0] = 2, 8  # the two labelled rows suggest a boundary within the second cluster
    few = np.where(np.arange(300) < 2, y, -1)
    settings = {"objective": "paper", "max_steps": 100, "batch_size": 100}
    plain, smoothed = (diva(**settings, smoothing=s).fit(X, few) for s in (0, 0.3))
    assert plain.score(X, y) < 0.9 and smoothed.score(X, y) > 0.99


def test_a_smoothed_model_takes_missing_cells_and_is_saved_whole(toy, diva, tmp_path):
    table = pd.DataFrame(toy.features, columns=list("abc")).assign(kind=["p", "q", "r"] * 20)
    table.loc[::7, "a"] = np.nan
    fitted = diva(smoothing=0.1).fit(table, toy.some_y, toy.domains)
    fitted.save(tmp_path)
    loaded = unbraid.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(table), fitted.predict_proba(table))
    assert (loaded.smoothing, loaded.guide_.radius, loaded.guide_.weight) == (0.1, 0.1, 160.0)
    assert loaded.set_params(warm_start=True).fit(table, toy.y, toy.domains).history_["smooth_y"].gt(0).all()
    with pytest.raises(InputError, match="smoothing has changed"):
        loaded.set_params(smoothing=0.2).fit(table, toy.y, toy.domains)


def test_the_smoothed_guide_trains_in_stock_pyro(toy, diva):
    fitted = diva(smoothing=0.1).fit(toy.images, toy.some_y, toy.domains)
    batch = fitted.batch(toy.images, toy.some_y, toy.domains)
    with pyro.get_param_store().scope():
        svi = SVI(fitted.model_, fitted.guide_, pyro.optim.Adam({}), TraceEnum_ELBO(max_plate_nesting=1))
        losses = [svi.step(**batch) for _ in range(20)]
    assert losses[-1] < losses[0]


def test_smoothing_is_never_dropped_in_silence(toy, diva):
    class Own(DIVAGuide):
        def __init__(self, **parts):
            super().__init__(**parts)

    class OwnSmoothed(SmoothedDIVAGuide):
        pass

    for smoothing, guide in ((0.1, Own), (0, OwnSmoothed)):
        with pytest.raises(InputError, match="subclass of SmoothedDIVAGuide"):
            diva(smoothing=smoothing, guide=guide).fit(toy.images, toy.y)
    with pytest.raises(InputError, match="smoothing"):
        diva(smoothing=-1).fit(toy.images, toy.y)
    assert "smooth_y" in diva(smoothing=0.1, guide=OwnSmoothed).fit(toy.images, toy.y).history_
