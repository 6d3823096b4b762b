"""`score_samples` and `compare_models`, against closed forms and on simulated counts."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import Trace_ELBO
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score
from torch import nn

import unbraid
from unbraid.models.likelihoods.counts import CountRow

LOADINGS = torch.tensor([[0.5, 0.3, -0.2], [-0.4, 0.1, 0.6]])


def linear_gaussian(latents):
    """Parts that make x a linear map of the latents plus unit noise."""
    return {
        "decoder": lambda z: z @ LOADINGS[:, :latents].T,
        "likelihood": lambda mean: dist.Normal(mean, 1.0).to_event(1),
    }


def wide(shape):
    return lambda h: dist.Normal(torch.zeros(len(h), *shape), 1.3).to_event(len(shape))


def in_own_units(X):
    """The standardised rows, and the log of the Jacobian that leads back."""
    return (X - X.mean(0)) / X.std(0), -np.log(X.std(0)).sum()


def test_diva_matches_the_closed_form_with_class_and_domain_summed_out(toy, diva):
    X, domain_means, class_means = (
        toy.features[:, 1:],
        torch.tensor([-0.8, 0.5]),
        torch.tensor([-1.0, 0.0, 0.7]),
    )
    parts = linear_gaussian(3) | {f"encoder_{name}": wide((1,)) for name in "dxy"}
    parts["prior_d"] = lambda d: dist.Normal(domain_means[d, None], 1.0).to_event(1)
    parts["prior_y"] = lambda y: dist.Normal(class_means[y, None], 1.0).to_event(1)
    chances = [0.6, 0.3, 0.1]
    fitted = diva(parts=parts, latent_dim=1, max_steps=0, beta=5, class_prior=chances).fit(
        X, toy.y, toy.domains
    )

    (x, jacobian), W = in_own_units(X), LOADINGS.numpy()
    exact = [
        np.log(chance / 2) + stats.multivariate_normal(W @ [d, 0, y], W @ W.T + np.eye(2)).logpdf(x)
        for d in domain_means.tolist()
        for y, chance in zip(class_means.tolist(), chances, strict=True)
    ]
    exact = logsumexp(exact, 0) + jacobian
    np.testing.assert_allclose(fitted.score_samples(X, draws=20_000), exact, atol=0.05)
    assert fitted.score_samples(X, draws=1).mean() < exact.mean() - 0.2


@pytest.mark.parametrize("with_domains", [False, True])
def test_rovae_matches_the_closed_form(toy, rovae, with_domains):
    X, means = toy.features[:, 1:], torch.tensor([-0.8, 0.5])
    parts = linear_gaussian(2 + with_domains) | {"encoder_u": wide(()), "encoder_v": wide((1,))}
    parts["rescale_u"] = lambda u: u
    if with_domains:
        parts |= {"encoder_d": wide((1,)), "prior_d": lambda d: dist.Normal(means[d, None], 1.0).to_event(1)}
    fitted = rovae(parts=parts, latent_dim=1, max_steps=0, alpha=7, beta=5)
    fitted.fit(X, toy.pairs, toy.domains if with_domains else None)

    (x, jacobian), W = in_own_units(X), LOADINGS[:, : 2 + with_domains].numpy()
    centres = [W[:, -1] * mean * with_domains for mean in means.tolist()]
    exact = [stats.multivariate_normal(centre, W @ W.T + np.eye(2)).logpdf(x) for centre in centres]
    expected = logsumexp(exact, 0) - np.log(2) + jacobian
    np.testing.assert_allclose(fitted.score_samples(X, draws=20_000), expected, atol=0.05)


def test_rovae_ranks_counts_with_an_elbo_of_its_users(cells, rovae, tmp_path):
    X, y = cells
    random = np.random.default_rng(0)
    votes = np.column_stack([2 * random.integers(150, size=300) + 1, 2 * random.integers(150, size=300)])
    fitted = rovae(likelihood="counts", elbo=Trace_ELBO(2), max_steps=20).fit(X[:300], votes)
    assert roc_auc_score(y[300:], fitted.predict(X[300:])) > 0.9
    fitted.save(tmp_path)
    loaded = unbraid.load(tmp_path, elbo=Trace_ELBO(2))
    np.testing.assert_allclose(loaded.evidence(X[:9]), fitted.score_samples(X[:9]), rtol=1e-5)
    assert loaded.evidence(X[:9]).name == "probability"


@pytest.mark.parametrize("shape", [0.5, 10.0, 1000.0])
def test_a_row_of_30_million_reads_is_scored_as_in_float64(shape):
    torch.manual_seed(0)
    log_mean = (2 * torch.randn(2000)).log_softmax(0) + np.log(3e7)
    row = CountRow(log_mean, torch.full((2000,), shape), torch.tensor(0.3))
    x = row.sample()
    x[:5] = torch.nan
    log_size = (x.nansum() / 3e7).log() + torch.linspace(-1, 1, 4001).double()
    logits = log_mean[5:] + log_size[:, None] - np.log(shape)
    counts = torch.distributions.NegativeBinomial(shape, logits=logits).log_prob(x[5:].double()).sum(1)
    exact = (counts + row.log_size.log_prob(log_size)).logsumexp(0) + np.log(2 / 4000)
    assert row.log_prob(x).item() == pytest.approx(exact.item(), abs=0.02)


def test_count_rows_are_probabilities_that_match_their_draws():
    row = CountRow(torch.tensor([2.0, 6.0]).log(), torch.tensor([1.5, 8.0]), torch.tensor(0.6))
    grid = torch.cartesian_prod(torch.arange(90.0), torch.arange(200.0))
    chances = row.log_prob(grid).exp()
    assert chances.sum().item() == pytest.approx(1, abs=1e-3)
    torch.testing.assert_close(chances @ grid, row.mean, rtol=0.005, atol=0)
    torch.manual_seed(0)
    draws = row.sample((100_000,))
    assert (draws.sum(1) <= 4).float().mean().item() == pytest.approx(
        chances[grid.sum(1) <= 4].sum().item(), abs=0.005
    )
    missing = row.log_prob(torch.tensor([3.0, torch.nan])).exp()
    assert missing.item() == pytest.approx(chances[grid[:, 0] == 3].sum().item(), rel=1e-3)


class Poisson(nn.Module):
    raw_values = True

    def forward(self, output):
        return dist.Poisson((output + 2).exp()).to_event(1)


@pytest.fixture(scope="module")
def cells():
    """Simulated counts of 12 genes in two types of cell, whose depths differ several times over."""
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    means = np.exp(random.normal(2, 0.7, (2, 12)))[y] * random.lognormal(0, 0.6, (400, 1))
    counts = random.negative_binomial(3, 3 / (3 + means))
    return pd.DataFrame(counts, columns=[f"gene{i}" for i in range(12)]), y


def test_the_true_likelihood_wins_on_simulated_counts_and_survives_saving(cells, diva, tmp_path):
    X, y = cells
    choices = {"counts": {"likelihood": "counts"}, "poisson": {"parts": {"likelihood": Poisson()}}}
    fitted = {k: diva(max_steps=80, latent_dim=2, **v).fit(X[:300], y[:300]) for k, v in choices.items()}
    table = unbraid.compare_models(fitted, X[300:], draws=200)
    assert table.index.tolist() == ["counts", "poisson"]
    assert table["difference"]["poisson"] < -3 * table["difference_se"]["poisson"] < 0
    gaps = np.subtract(*(model.score_samples(X[300:], draws=200) for model in fitted.values()))
    assert table["difference_se"]["poisson"] == pytest.approx(stats.sem(gaps))

    for name, model in fitted.items():
        assert model.score(X[300:], y[300:]) > 0.9
        np.testing.assert_allclose(model.decode(model.encode(X)).mean(), X.mean(), rtol=0.3)
        drawn = model.sample(50, noise=True, random_state=0)
        assert ((drawn % 1 == 0) & (drawn >= 0)).all(axis=None)
        model.save(tmp_path / name)
        loaded = unbraid.load(tmp_path / name, parts=choices[name].get("parts"))
        np.testing.assert_array_equal(loaded.score_samples(X[:9]), model.score_samples(X[:9]))

    with pytest.warns(unbraid.InputWarning, match="'counts' gives a probability.*'stock' gives a density"):
        unbraid.compare_models(fitted | {"stock": diva().fit(X, y)}, X[:5], draws=2)


@pytest.mark.filterwarnings("error::unbraid.InputWarning")
@pytest.mark.parametrize("scale", [1e-7, 1.0, 1e6])
def test_a_likelihood_that_asks_for_them_gets_the_raw_values(diva, scale):
    random, seen = np.random.default_rng(0), []
    X = scale * np.column_stack([random.gamma(0.2, size=40), random.normal(size=40), random.poisson(1, 40)])
    X[3, 1], X[5, 2] = np.nan, 90 * scale

    class Watching(dist.Normal):
        def log_prob(self, value):
            seen.append(value)
            return super().log_prob(value.nan_to_num())

        def expand(self, shape):
            return Watching(self.loc.expand(shape), 1.0, validate_args=False)

    def likelihood(output):
        return dist.Independent(Watching(output, 1.0, validate_args=False), 1, validate_args=False)

    likelihood.raw_values = True
    diva(parts={"likelihood": likelihood}, max_steps=0).fit(X, np.arange(40) % 2).score_samples(X, draws=1)
    np.testing.assert_allclose(seen[-1], X, rtol=3e-5)


def test_values_that_do_not_suit_the_likelihood_are_refused(cells, toy, diva):
    X, y = cells
    with pytest.raises(unbraid.InputError, match=r"row 0: column 'gene3' is 0\.5"):
        diva(likelihood="counts").fit(X, y).predict(X.assign(gene3=0.5))
    for other in (X.assign(batch=np.where(y, "a", "b")[::-1]), np.zeros((400, 8, 8))):
        with pytest.raises(unbraid.InputError, match="table of numbers alone"):
            diva(likelihood="counts").fit(other, y)
    with pytest.raises(unbraid.InputError, match="raw_values = True"):
        diva(parts={"likelihood": lambda output: dist.Poisson(output.exp()).to_event(1)}).fit(X, y)
    fitted = diva(warm_start=True).fit(X, y)
    fitted.model_.likelihood = Poisson()
    with pytest.raises(unbraid.InputError, match="a new fit"):
        fitted.fit(X, y)


def test_images_are_scored_by_each_kind_of_decoder(toy, rovae, diva):
    kinds = {
        "cross-entropy of grey pixels": rovae(max_steps=0, objective="paper").fit(toy.images, toy.pairs),
        "density": diva().fit(toy.images, toy.y, toy.domains),
    }
    for kind, fitted in kinds.items():
        scores = fitted.evidence(toy.images[:3], draws=4)
        assert scores.name == kind
        assert scores.between(-1000, 0).all()
    assert rovae(max_steps=0).fit(toy.images, toy.pairs).evidence(toy.images[:3], draws=4).name == "density"
    digits = np.zeros((4, 28, 28))
    fitted = diva(architecture="paper-mnist", max_steps=0, batch_size=2).fit(digits, [0, 1, 0, 1])
    scores = fitted.evidence(digits[:2], draws=2)
    assert scores.name == "probability"
    np.testing.assert_allclose(
        scores, -784 * np.log(256), rtol=0.1
    )  # untrained, each level is about as likely
