"""Every model and guide is an ordinary Pyro program."""

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceEnum_ELBO

from unbraid.inference import Objective
from unbraid.models import ConditionalPrior, TableLikelihood

CASES = ["crowd", "gaussian", "none", "mixture", "featureless", "domains", "diva", "diva-table"]


@pytest.fixture
def make(toy, rovae, diva):
    def make(case, **params):
        if case.startswith("diva"):
            data, estimator = (
                (toy.features if "table" in case else toy.images, toy.some_y, toy.domains),
                diva(),
            )
        else:
            data = (
                None if case == "featureless" else toy.images,
                toy.votes,
                toy.domains if case == "domains" else None,
            )
            estimator = rovae(trust={"featureless": "mixture", "domains": "gaussian"}.get(case, case))
        estimator.set_params(**{"max_steps": 0} | params).fit(*data)
        return estimator.model_, estimator.guide_, estimator.batch(*data)

    return make


@pytest.mark.parametrize("case", CASES)
def test_svi_trains_every_parameter_of_one_model_after_another(make, case):
    for _ in range(2):  # with parameters in the global store, the second would never train
        model, guide, batch = make(case)
        parameters = [*model.named_parameters(), *guide.named_parameters()]
        before = [parameter.detach().clone() for _, parameter in parameters]
        elbo = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 1e-3}), elbo)
        for _ in range(2):
            svi.step(**batch)
        unmoved = [name for (name, now), old in zip(parameters, before, strict=True) if torch.equal(now, old)]
        held_for_images = ["trust.order.log_sharpness"] if case in ("crowd", "mixture") else []
        assert unmoved == held_for_images
    assert not list(pyro.get_param_store().keys())


@pytest.mark.parametrize("case", CASES)
def test_stock_elbo_gives_the_loss_of_the_loop(make, case):
    model, guide, batch = make(case)
    torch.manual_seed(0)
    stock = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False).loss(model, guide, **batch)
    torch.manual_seed(0)
    loss, terms = Objective(model, guide)(**batch)
    assert loss.item() == pytest.approx(stock)
    assert sum(terms.values()).item() == pytest.approx(stock, rel=1e-4)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_predictive_generates_what_is_not_observed(make, case, parallel):
    model, guide, batch = make(case)
    hidden = batch | {name: None for name in ("x", "vote") if name in batch}
    prior = Predictive(model, num_samples=3, parallel=parallel)(**hidden)
    latents = Predictive(guide, num_samples=3, parallel=parallel)(**batch)
    latents = {name: value for name, value in latents.items() if not name.startswith("classify")}
    posterior = Predictive(model, latents, parallel=parallel)(**hidden)
    for draws in (prior, posterior):
        for name in ("x", "vote"):
            if batch.get(name) is not None:
                assert draws[name].shape == (3, *batch[name].shape)
                assert not torch.equal(draws[name][0], draws[name][1])


def test_condition_fixes_the_score_that_decides_the_votes(make, toy):
    model, _, batch = make("gaussian")
    fixed = poutine.condition(model, {"u": 1000 * torch.tensor(toy.t).float()})
    trace = poutine.trace(fixed).get_trace(**batch | {"vote": None})
    assert (trace.nodes["vote"]["value"].numpy() == ~toy.flipped).all()


def test_condition_fixes_the_class_of_unlabelled_rows(make):
    model, _, batch = make("diva")
    y = torch.full((60,), 2)
    trace = poutine.trace(poutine.condition(model, {"y": y})).get_trace(None, batch["d"])
    assert torch.equal(trace.nodes["z_y"]["fn"].mean, model.prior_y(y).mean)


@pytest.mark.parametrize("case", CASES)
def test_every_tensor_follows_the_device_of_the_data(make, case):
    model, guide, batch = make(case)
    objective = Objective(model, guide, shortcut=True).train()
    assert objective.adds_up(batch)  # or a GPU would not replay its steps
    with torch.device("meta"):  # whatever is made without a device lands there, and then fails
        loss, _ = objective(**batch)
        loss.backward()
    assert loss.device.type == "cpu"
    assert loss.isfinite()


def test_a_conditional_prior_does_not_depend_on_its_batch():
    prior = ConditionalPrior(
        3, 2, torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    ).train()
    mixed = prior(torch.tensor([0, 1, 2])).mean
    assert torch.equal(prior(torch.tensor([1, 1, 1, 1])).mean[0], mixed[1])
    assert not torch.equal(mixed[0], mixed[1])


def test_a_table_row_integrates_out_its_missing_cells():
    row = TableLikelihood(2, [3])(torch.tensor([[0.5, -1.0, 0.1, 0.2, 2.0]]))
    nan = float("nan")
    levels = torch.cat([torch.tensor([[0.3, 0.7]]).expand(3, 2), torch.eye(3)], 1)
    torch.testing.assert_close(
        row.log_prob(levels).logsumexp(0), row.log_prob(torch.tensor([0.3, 0.7, nan, nan, nan]))[0]
    )
    grid = torch.linspace(-9, 9, 1801)
    values = torch.full((1801, 5), nan).index_copy(1, torch.tensor([1]), grid[:, None])
    assert torch.trapezoid(row.log_prob(values).exp(), grid).item() == pytest.approx(1, abs=1e-4)
