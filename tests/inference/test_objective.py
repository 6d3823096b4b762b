"""`Objective` against stock `TraceEnum_ELBO`, on programs where a plain sum is right and where it is not."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.distributions.testing.rejection_gamma import RejectionStandardGamma
from pyro.infer import RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceGraph_ELBO, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoDelta, AutoDiagonalNormal, AutoNormal
from pyro.nn import PyroModule, PyroParam
from torch import nn

import unbraid
from unbraid.inference import Objective, Settings, train

PARALLEL = {"enumerate": "parallel"}


class Story(nn.Module):
    """Two switches pick the mean of `x`. `infer` names those that this program draws, and says how."""

    def __init__(self, infer, observes, outside=False, scale=2.0, mask=True):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(2, dtype=torch.float64))
        self.infer, self.observes, self.outside, self.scale, self.mask = infer, observes, outside, scale, mask

    def switch(self, name, index):
        if name not in self.infer:
            return 0
        return pyro.sample(name, dist.Bernoulli(logits=self.logits[index]), infer=dict(self.infer[name]))

    def forward(self, x):
        with poutine.scale(scale=self.scale):
            a = self.switch("a", 0) if self.outside else None
            with pyro.plate("rows", 3), poutine.mask(mask=self.mask):
                mean = (self.switch("a", 0) if a is None else a) + 2 * self.switch("b", 1)
                if self.observes:
                    pyro.sample("x", dist.Normal(mean + self.logits.sum(), 1.0), obs=x)


SOME = torch.tensor([True, False, True])
CASES = {
    "in the guide": ({"a": {}}, {"a": PARALLEL}, {}),
    "in the guide, masked": ({"a": {}}, {"a": PARALLEL}, {"mask": SOME}),
    "in the guide, outside the plate": ({"a": {}}, {"a": PARALLEL}, {"outside": True}),
    "in the model": ({"a": PARALLEL}, {}, {}),
    "in the model, masked": ({"a": PARALLEL}, {}, {"mask": SOME}),
    "in the model, outside the plate": ({"a": PARALLEL}, {}, {"outside": True}),
    "one on each side": ({"a": {}, "b": PARALLEL}, {"a": PARALLEL}, {}),
    "two in the guide": ({"a": {}, "b": {}}, {"a": PARALLEL, "b": PARALLEL}, {}),
    "in turn": ({"a": {}}, {"a": {"enumerate": "sequential"}}, {"outside": True}),
    "drawn, with a score function": ({"a": {}}, {"a": {}}, {}),
    "drawn several times": ({"a": {}}, {"a": PARALLEL | {"num_samples": 4}}, {}),
}


class Program(nn.Module):
    """One of the functions below, as the model or as the guide, with parameters of its own."""

    def __init__(self, story, observes):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(2, dtype=torch.float64))
        self.story, self.observes = story, observes

    def forward(self, x):
        mean = self.story(self.logits, {} if self.observes else dict(PARALLEL))
        if self.observes:
            with pyro.plate("observations", 3, dim=-1):
                pyro.sample("x", dist.Normal(mean, 1.0), obs=x)


def masked_distribution(logits, infer):
    return 3 * pyro.sample("a", dist.Bernoulli(logits=logits[0]).mask(torch.tensor(False)), infer=infer)


def markov_chain(logits, infer):
    state = 0.0
    for step in pyro.markov(range(4)):
        state = pyro.sample(
            f"a{step}", dist.Bernoulli(logits=logits[0] + logits[1] * state), infer=dict(infer)
        )
    return logits[0]


def rejection_sampler(logits, infer):
    concentration = 1 + logits[:1].exp()
    fn = RejectionStandardGamma(concentration) if infer else dist.Gamma(concentration, 1.0)
    with pyro.plate("draws", 1, dim=-1):
        return pyro.sample("a", fn).sum()


def nested_plates(logits, infer):
    with pyro.plate("groups", 4, dim=-2):
        pyro.sample("a", dist.Normal(logits[0], 1.0))
        with pyro.plate("members", 5, dim=-1):
            pyro.sample("b", dist.Bernoulli(logits=logits[1]), infer=infer)
    return logits[0]


STORIES = {
    story.__name__: story for story in (masked_distribution, markov_chain, rejection_sampler, nested_plates)
}


def pair(case):
    torch.manual_seed(0)
    if case in STORIES:
        return Program(STORIES[case], True), Program(STORIES[case], False)
    in_model, in_guide, options = CASES[case]
    return Story(in_model, True, **options), Story(in_guide, False, **options)


X = torch.tensor([0.3, -1.2, 2.0], dtype=torch.float64)


def with_gradients(loss_of, model, guide):
    torch.manual_seed(1)
    loss = loss_of()
    return [loss, *torch.autograd.grad(loss, [model.logits, guide.logits], materialize_grads=True)]


@pytest.mark.parametrize("shortcut", [False, True])
@pytest.mark.parametrize("case", [*CASES, *STORIES])
def test_loss_and_gradient_are_those_of_stock_pyro(case, shortcut):
    model, guide = pair(case)
    stock = TraceEnum_ELBO(max_plate_nesting=2, strict_enumeration_warning=False)
    objective = Objective(model, guide, shortcut=shortcut)
    torch.testing.assert_close(
        with_gradients(lambda: objective(x=X)[0], model, guide),
        with_gradients(lambda: stock.differentiable_loss(model, guide, X), model, guide),
    )
    loss, terms = objective(x=X)
    torch.testing.assert_close(sum(terms.values()), loss.detach())


@pytest.mark.parametrize("case", ["in the guide", "in the model", "nested_plates", *list(STORIES)[:3]])
def test_the_plain_sum_is_taken_only_where_it_is_right(case):
    model, guide = pair(case)
    right = case not in list(STORIES)[:3]
    assert Objective(model, guide).adds_up({"x": X}) == right
    if right:
        terms = []
        for shortcut in (False, True):
            torch.manual_seed(0)
            terms.append(Objective(model, guide, shortcut=shortcut)(x=X)[1])
        torch.testing.assert_close(*terms)


def gaussian(logits, infer):
    return pyro.sample("a", dist.Normal(logits[0], logits[1].exp()))


@pytest.mark.parametrize("kind", [Trace_ELBO, TraceMeanField_ELBO, TraceGraph_ELBO, RenyiELBO, None])
def test_another_elbo_and_more_particles_give_pyros_loss_and_gradient(kind):
    model, guide = Program(gaussian, True), Program(gaussian, False)
    stock = (kind or Trace_ELBO)(num_particles=3)
    objective = Objective(model, guide, **{"elbo": stock} if kind else {"num_particles": 3})
    ours = with_gradients(lambda: objective(x=X)[0], model, guide)
    assert model.logits.grad is None
    torch.manual_seed(1)
    with pyro.get_param_store().scope():
        loss = stock.loss_and_grads(lambda x: (pyro.module("model", model), model(x)), guide, X)
    torch.testing.assert_close(ours, [ours[0].new_tensor(loss), model.logits.grad, guide.logits.grad])


def test_an_elbo_that_cannot_do_the_job_is_refused():
    def fit(elbo, **settings):
        train(*pair("in the model"), lambda _: {"x": X}, Settings(1, **settings), elbo=elbo)

    with pytest.raises(unbraid.InputError, match="sums out 'a'"):
        fit(Trace_ELBO())
    with pytest.raises(unbraid.InputError, match="Give an instance"):
        fit(Trace_ELBO)
    with pytest.raises(unbraid.InputError, match="on your own elbo"):
        fit(TraceEnum_ELBO(), num_particles=2)


def group_means(x):
    with pyro.plate("groups", 2, dim=-2):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        with pyro.plate("members", 3, dim=-1):
            pyro.sample("x", dist.Normal(mean, 1.0), obs=x)


@pytest.mark.parametrize("kind", [AutoNormal, AutoDiagonalNormal, AutoDelta])
def test_an_autoguide_of_a_function_with_nested_plates_finds_the_posterior(kind):
    x, guide = torch.tensor([[1.0, 2.0, 3.0], [-4.0, -4.0, 0.0]]), kind(group_means)
    train(group_means, guide, lambda _: {"x": x}, Settings(200, learning_rate=0.1))
    assert not list(pyro.get_param_store().keys())
    with pyro.get_param_store().scope():
        torch.testing.assert_close(guide.median()["mean"][:, 0], torch.tensor([1.5, -2.0]), atol=0.2, rtol=0)


class LearnedPrior(PyroModule):
    def __init__(self, *shape):
        super().__init__()
        self.scale = PyroParam(torch.ones(shape), dist.constraints.positive)

    def forward(self):
        return dist.Normal(0.0, self.scale).to_event(self.scale.dim())


def test_pyro_modules_as_parts_learn_separately_and_survive_saving(toy, diva, tmp_path):
    def parts():
        layers = [PyroModule[nn.Linear](3, 8) for _ in range(2)]  # both call their parameter "weight"
        return {"prior_x": LearnedPrior(4), "encoder_d.features": layers[0], "encoder_x.features": layers[1]}

    fitted = diva(parts=parts(), latent_dim=4).fit(toy.features, toy.some_y, toy.domains)
    assert (fitted.model_.prior_x.scale != 1).all()
    assert not torch.equal(fitted.guide_.encoder_d.features.weight, fitted.guide_.encoder_x.features.weight)
    assert not list(pyro.get_param_store().keys())
    fitted.save(tmp_path)
    loaded = unbraid.load(tmp_path, parts=parts())
    assert (loaded.sample(3, random_state=0) == fitted.sample(3, random_state=0)).all()


@pytest.mark.parametrize("kind", ["gaussian", "mixture", "featureless", "diva"])
def test_a_float64_default_type_carries_through(toy, rovae, diva, kind, tmp_path):
    X = None if kind == "featureless" else toy.images
    estimator = diva() if kind == "diva" else rovae(trust=kind if X is not None else "mixture")
    torch.set_default_dtype(torch.float64)
    try:
        estimator.fit(X, toy.some_y if kind == "diva" else toy.votes).save(tmp_path)
        parameters = [*estimator.model_.parameters(), *estimator.guide_.parameters()]
        assert {parameter.dtype for parameter in parameters} == {torch.float64}
        assert (unbraid.load(tmp_path).predict(X) == estimator.predict(X)).all()
        assert estimator.to_arviz(3).posterior.sizes["draw"] == 3
        assert X is None or estimator.decode(estimator.encode(X)).shape == X.shape
    finally:
        torch.set_default_dtype(torch.float32)
