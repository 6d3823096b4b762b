"""Each way to change a model: the new part trains, and saves."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn

import unbraid
from unbraid import InputError
from unbraid.guides import DIVAGuide, Encoder, GaussianHead, ROVAEGuide
from unbraid.guides.trust import NoTrustPosterior
from unbraid.models import DIVAModel, NormalPrior, ROVAEModel


class StudentPrior(nn.Module):
    def __init__(self, dim=16):
        super().__init__()
        self.log_df = nn.Parameter(torch.ones(dim))

    def forward(self):
        return dist.StudentT(self.log_df.exp()).to_event(1)


class MixturePrior(nn.Module):
    def __init__(self):
        super().__init__()
        self.locs = nn.Parameter(torch.tensor([-1.0, 1.0]))

    def forward(self):
        return dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), dist.Normal(self.locs, 0.5))


class FlowPrior(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = dist.transforms.spline(16)

    def forward(self):
        return dist.TransformedDistribution(dist.Normal(torch.zeros(16), 1).to_event(1), [self.flow])


class LaplacePixels(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))

    def forward(self, logits):
        return dist.Laplace(logits.sigmoid(), self.log_scale.exp()).to_event(3)


class ProbitTrust(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_noise = nn.Parameter(torch.zeros(()))

    def forward(self, margin, vote, annotator, alpha):
        with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(dist.Normal(0, self.log_noise.exp()).cdf(margin)), obs=vote)


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 11), nn.Tanh())


REPLACEMENTS = {
    "student": lambda: {"prior_v": StudentPrior()},
    "mixture": lambda: {"prior_u": MixturePrior()},
    "flow": lambda: {"prior_v": FlowPrior()},
    "likelihood": lambda: {"likelihood": LaplacePixels()},
    "features": lambda: {"features": dense()},
    "trust": lambda: {"trust": ProbitTrust(), "trust_posterior": NoTrustPosterior()},
    "diva prior": lambda: {"prior_x": StudentPrior(32)},
    "diva encoder": lambda: {"encoder_y": Encoder(dense(), 32)},
    "diva features": lambda: {"encoder_y.features": dense()},
}


@pytest.mark.parametrize("case", REPLACEMENTS)
def test_a_replaced_part_trains_afresh_each_time_and_loads(toy, rovae, diva, case, tmp_path):
    parts = REPLACEMENTS[case]()
    path, original = next(iter(parts.items()))
    estimator, target = (diva(parts=parts), toy.some_y) if "diva" in case else (rovae(parts=parts), toy.pairs)
    if case == "mixture":
        estimator.set_params(chains=1, draws=10)
    first = estimator.fit(toy.images, target).transform(toy.images)
    owner = estimator.model_ if hasattr(estimator.model_, path) else estimator.guide_
    for before, after in zip(original.parameters(), owner.get_submodule(path).parameters(), strict=True):
        assert nn.parameter.is_lazy(before) or not torch.equal(before, after)
    np.testing.assert_array_equal(estimator.fit(toy.images, target).transform(toy.images), first)
    assert estimator.sample(2).shape == (2, 8, 8)
    assert estimator.to_arviz(3).posterior.sizes["draw"] == 3

    estimator.save(tmp_path)
    with pytest.raises(InputError, match=f"parts=.'{path}'"):
        unbraid.load(tmp_path)
    loaded = unbraid.load(tmp_path, device="cpu", parts=REPLACEMENTS[case]())
    np.testing.assert_array_equal(loaded.transform(toy.images), first)
    np.testing.assert_array_equal(loaded.sample(2, random_state=0), estimator.sample(2, random_state=0))


def test_a_part_can_be_assigned_to_a_fitted_model(toy, rovae, tmp_path):
    ranker = rovae(trust="gaussian", warm_start=True).fit(toy.images, toy.pairs)
    ranker.model_.prior_v = prior = StudentPrior()
    ranker.model_.trust.prior_w = narrow = lambda: dist.Normal(10.0, 0.1)
    ranker.fit(toy.images, toy.pairs)
    assert (prior.log_df != 1).all()
    assert ranker.history_["w"][1] > 10
    ranker.save(tmp_path)
    with pytest.raises(InputError, match=r"'prior_v'.*'trust.prior_w'"):
        unbraid.load(tmp_path)
    loaded = unbraid.load(tmp_path, device="cpu", parts={"prior_v": StudentPrior(), "trust.prior_w": narrow})
    assert torch.equal(loaded.model_.prior_v.log_df, prior.log_df)


def with_gain(base):
    class Model(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.prior_gain = NormalPrior()

        def latents(self, *args, **kwargs):
            return super().latents(*args, **kwargs) | {"gain": pyro.sample("gain", self.prior_gain())}

    return Model


def inferring_gain(base):
    class Guide(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.encoder_gain = GaussianHead()

        def latents(self, h):
            return super().latents(h) | {"gain": pyro.sample("gain", self.encoder_gain(h.flatten(1)))}

    return Guide


@pytest.mark.parametrize("kind", ["rovae", "diva"])
def test_a_subclass_adds_a_latent_and_keeps_everything_else(toy, rovae, diva, kind, tmp_path):
    make, target, model, guide = {
        "rovae": (rovae, toy.pairs, ROVAEModel, ROVAEGuide),
        "diva": (diva, toy.some_y, DIVAModel, DIVAGuide),
    }[kind]
    custom = {"model": with_gain(model), "guide": inferring_gain(guide)}
    start, fitted = (make(**custom, max_steps=steps).fit(toy.images, target) for steps in (0, 3))
    assert not torch.equal(start.guide_.encoder_gain.linear.weight, fitted.guide_.encoder_gain.linear.weight)
    assert "gain" in fitted.history_
    assert fitted.to_arviz(3).posterior["gain"].dims == ("chain", "draw", "item")
    latents = fitted.encode(toy.images)
    assert not np.array_equal(fitted.decode(latents), fitted.decode(latents | {"gain": latents["gain"] + 1}))
    fitted.save(tmp_path)
    with pytest.raises(InputError, match=r"guide=\.\.\., model=\.\.\."):
        unbraid.load(tmp_path)
    np.testing.assert_array_equal(
        unbraid.load(tmp_path, device="cpu", **custom).encode(toy.images)["gain"], latents["gain"]
    )


class ScaledOnOneSide(ROVAEGuide):
    def latents(self, h):
        with pyro.poutine.scale(scale=2.0):
            return super().latents(h)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": with_gain(ROVAEModel), "guide": ScaledOnOneSide}, "'u' is scaled differently"),
        ({"guide": inferring_gain(ROVAEGuide)}, "guide samples 'gain'"),
        ({"guide": ScaledOnOneSide}, "'u' is scaled differently"),
        (
            {"parts": {"prior_v": StudentPrior(5)}, "guide": ROVAEGuide},
            r"'v' has .* event shape \(5,\) in the model",
        ),
        ({"parts": {"prior_v": lambda: dist.Normal(torch.zeros(16), 1)}}, "'v'"),
        (
            {"parts": {"prior_v": lambda: dist.HalfNormal(torch.ones(16)).to_event(1)}, "guide": ROVAEGuide},
            "'v' outside the support",
        ),
        ({"parts": {"prior_u": lambda: dist.Normal(pyro.param("mu", torch.zeros(())), 1)}}, "'mu' lives in"),
        ({"parts": {"prior_u": dist.Normal(0.0, 1.0)}}, "a function that returns"),
        ({"parts": {"prior_z": StudentPrior()}}, "no such part. Choose from prior_u"),
    ],
)
def test_a_mismatch_names_the_site(toy, rovae, params, message):
    with pytest.raises(InputError, match=message):
        rovae(**params).fit(toy.images, toy.pairs)


def test_domains_add_divas_parts_to_rovae(toy, rovae):
    X = np.column_stack([toy.features, toy.domains == "north"])
    ranker = rovae(max_steps=100).fit(X, toy.pairs, domains=toy.domains)
    z_d = torch.from_numpy(ranker.encode(X)["z_d"])
    assert (
        np.array(ranker.domains_)[ranker.guide_.classifier_d(z_d).probs.argmax(1)].tolist()
        == toy.domains.tolist()
    )
    assert ranker.score(X, toy.pairs) > 0.85
    assert ranker.sample(20, domain="north", random_state=0)[:, 3].mean() > 0.7
