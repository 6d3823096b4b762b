"""The loss and every gradient against the papers' equations, written out by hand in float64."""

import math

import pytest
import torch
from pyro import poutine
from torch.nn import functional as F

from unbraid import models
from unbraid.inference import Objective


def log_normal(value, loc, scale):
    return (
        -0.5 * ((value - loc) / scale) ** 2
        - torch.as_tensor(scale, dtype=torch.float64).log()
        - 0.5 * math.log(2 * math.pi)
    )


def gaussian(head, features):
    loc, raw = head.linear(features).chunk(2, -1)
    return loc, F.softplus(raw + head.offset) + 1e-7


def reconstruction(model, x, *latents):
    logits = model.decoder(torch.cat(latents, -1))
    if isinstance(model.likelihood, models.GaussianPixels):
        scale = 0.05 + model.likelihood.scale.log_scale.exp()
        return log_normal(x, logits.sigmoid(), scale).flatten(1).sum(1)
    return (x * F.logsigmoid(logits) + (1 - x) * F.logsigmoid(-logits)).flatten(1).sum(1)


@pytest.fixture(params=[True, False], ids=["shortcut", "general contraction"])
def shortcut(request):
    return request.param


def in_float64(estimator, batch, shortcut):
    """The objective with every parameter moved off its starting value, so that no gradient is 0 by luck."""
    objective = Objective(estimator.model_, estimator.guide_, shortcut=shortcut).double().train()
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in objective.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    return objective, {
        k: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for k, v in batch.items()
    }


def evaluate(objective, batch):
    """The loss, its terms, and the standard normal noise behind each of the guide's draws."""
    torch.manual_seed(1)
    trace = poutine.trace(objective.guide).get_trace(**batch)
    noise = {}
    for name in ("u", "v", "w", "z_d", "z_x", "z_y", "reliability"):
        if site := trace.nodes.get(name):
            normal = getattr(site["fn"], "base_dist", site["fn"])
            value = site["value"].logit() if name == "reliability" else site["value"]
            noise[name] = ((value - normal.loc) / normal.scale).detach()
    torch.manual_seed(1)
    return *objective(**batch), noise


def assert_same(objective, loss, terms, by_hand):
    assert terms.keys() == by_hand.keys()
    for name, term in by_hand.items():
        torch.testing.assert_close(terms[name], term.detach(), rtol=1e-9, atol=1e-9, msg=name)
    expected = sum(by_hand.values())
    torch.testing.assert_close(loss, expected, rtol=1e-10, atol=1e-10)
    names, parameters = zip(*objective.named_parameters(), strict=True)
    found, wanted = (torch.autograd.grad(value, parameters, allow_unused=True) for value in (loss, expected))
    for name, ours, theirs in zip(names, found, wanted, strict=True):
        if theirs is None:
            assert ours is None, name
        else:
            torch.testing.assert_close(ours, theirs, rtol=1e-8, atol=1e-9, msg=name)
            assert theirs.abs().max() > 0, name


def rovae_item_terms(model, guide, x, noise, beta):
    torch.manual_seed(1)  # the dropout of `evaluate`
    h = guide.features(x)
    terms, z = {}, {}
    for name, head in (("u", guide.encoder_u), ("v", guide.encoder_v)):
        loc, scale = gaussian(head, h)
        z[name] = loc + scale * noise[name].reshape(loc.shape)
        terms[name] = beta * (log_normal(z[name], loc, scale) - log_normal(z[name], 0, 1)).sum(1).mean()
    rescaled = 3 * (z["u"] - z["u"].mean()) / (z["u"].var(correction=0) + 1e-8).sqrt()
    terms["x"] = -reconstruction(model, x, rescaled, z["v"]).mean()
    return h, z["u"][:, 0], terms


@pytest.mark.parametrize("trust", ["gaussian", "none"])
def test_rovae_is_equation_6(toy, rovae, trust, shortcut):
    alpha, beta, mu_w, sigma_w = 7.0, 2.5, 3.0, 0.7
    ranker = rovae(trust=trust, max_steps=0, alpha=alpha, beta=beta, mu_w=mu_w, sigma_w=sigma_w)
    ranker.fit(toy.images, toy.pairs)
    objective, batch = in_float64(ranker, ranker.batch(toy.images, toy.pairs[:25]), shortcut)
    batch["share"] = torch.full((60,), 1 / 60, dtype=torch.float64)
    loss, terms, noise = evaluate(objective, batch)

    h, u, by_hand = rovae_item_terms(objective.model, objective.guide, batch["x"], noise, beta)
    i, j = toy.pairs[:25].T
    s = 1.0
    if trust == "gaussian":
        shift, raw_scale = objective.guide.trust_posterior.network(torch.cat([h[i], h[j]], 1)).T
        loc, scale = mu_w + shift, sigma_w * (4 * torch.tanh(raw_scale / 4)).exp()
        w = loc + scale * noise["w"]
        by_hand["w"] = (log_normal(w, loc, scale) - log_normal(w, mu_w, float(torch.tensor(sigma_w)))).mean()
        s = w**2
    by_hand["vote"] = -alpha * F.logsigmoid(s * (u[i] - u[j])).mean()
    assert_same(objective, loss, terms, by_hand)


@pytest.mark.parametrize("ties", [False, True])
def test_mixture_sums_out_the_switch(toy, rovae, ties, shortcut):
    alpha, beta, a, b, m = 7.0, 2.5, 5.0, 2.0, 40
    votes = toy.votes.assign(tie=(toy.votes.index % 5 == 0) & ties)
    ranker = rovae(trust="mixture", max_steps=0, alpha=alpha, beta=beta, reliability_prior=(a, b))
    ranker.fit(toy.images, votes)
    ranker.model_.trust.order.requires_grad_(True)  # so that the gradient of the sharpness is checked too
    objective, batch = in_float64(ranker, ranker.batch(toy.images, votes[:m]), shortcut)
    batch["share"] = torch.full((60,), 1 / 60, dtype=torch.float64)
    loss, terms, noise = evaluate(objective, batch)

    _, u, by_hand = rovae_item_terms(objective.model, objective.guide, batch["x"], noise, beta)
    posterior, order = objective.guide.trust_posterior, objective.model.trust.order
    logit = posterior.loc + posterior.log_scale.exp() * noise["reliability"]
    r = logit.sigmoid()
    log_q = log_normal(logit, posterior.loc, posterior.log_scale.exp()) - (r * (1 - r)).log()
    log_p = (a - 1) * r.log() + (b - 1) * (1 - r).log() + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    by_hand["reliability"] = alpha / len(votes) * (log_q - log_p).sum()

    margin = order.log_sharpness.exp() * (u[batch["pairs"][:, 0]] - u[batch["pairs"][:, 1]])
    width = F.softplus(order.raw_tie_width) if ties else 0
    win, lose = (margin - width).sigmoid(), (-margin - width).sigmoid()
    r = r[batch["annotator"]]
    chance = torch.where(torch.tensor(votes["tie"][:m].tolist()), 1 - win - lose, r * win + (1 - r) * lose)
    by_hand["vote"] = -alpha * chance.log().mean()
    assert_same(objective, loss, terms, by_hand)


@pytest.fixture
def diva_case(toy, diva, shortcut):
    weights = {"alpha_d": 3.0, "alpha_y": 5.0, "beta": 0.4, "class_prior": [0.5, 0.25, 0.25]}
    classifier = diva(max_steps=0, objective="paper", **weights)
    classifier.fit(toy.images, toy.y, toy.domains)

    def case(labels):
        y = {"all": toy.y[:12], "none": None, "some": toy.some_y[:12]}[labels]
        return in_float64(classifier, classifier.batch(toy.images[:12], y, toy.domains[:12]), shortcut)

    return case


@pytest.mark.parametrize("labels", ["all", "none", "some"])
def test_diva_is_equations_1_to_4(diva_case, labels):
    objective, batch = diva_case(labels)
    model, guide, x, d = objective.model, objective.guide, batch["x"], batch["d"]
    loss, terms, noise = evaluate(objective, batch)

    z, log_q = {}, {}
    for name, encoder in (("z_d", guide.encoder_d), ("z_x", guide.encoder_x), ("z_y", guide.encoder_y)):
        loc, scale = gaussian(encoder.head, encoder.features(x))
        z[name] = loc + scale * noise[name]
        log_q[name] = log_normal(z[name], loc, scale).sum(1)

    def log_prior(prior, value, category):
        loc, raw = (prior.network.weight[:, category] + prior.network.bias).chunk(2)
        return log_normal(value, loc, F.softplus(raw) + 1e-7).sum()

    log_q_d = guide.classifier_d.linear(z["z_d"].relu()).log_softmax(1)
    log_q_y = guide.classifier_y.linear(z["z_y"].relu()).log_softmax(1)
    by_hand = {"x": -reconstruction(model, x, z["z_d"], z["z_x"], z["z_y"]).sum()}

    def add(name, value):
        by_hand[name] = by_hand.get(name, 0) + value

    for row in range(12):
        add("z_d", 0.4 * (log_q["z_d"][row] - log_prior(model.prior_d, z["z_d"][row], d[row])))
        add("z_x", 0.4 * (log_q["z_x"][row] - log_normal(z["z_x"][row], 0, 1).sum()))
        add("classify_d", -3.0 * log_q_d[row, d[row]])
        if labels != "none" and (y := batch["y"][row]) >= 0:  # Eq. 1 and 2
            add("z_y", 0.4 * (log_q["z_y"][row] - log_prior(model.prior_y, z["z_y"][row], y)))
            add("classify_y", -5.0 * log_q_y[row, y])
            continue
        for y, p_y in enumerate([0.5, 0.25, 0.25]):  # Eq. 3
            chance = log_q_y[row, y].exp()
            add("z_y", 0.4 * chance * (log_q["z_y"][row] - log_prior(model.prior_y, z["z_y"][row], y)))
            add("y", chance * (log_q_y[row, y] - math.log(p_y)))
    assert_same(objective, loss, terms, by_hand)


@pytest.mark.parametrize(
    ("weight", "scaled"),
    [("alpha_d", {"classify_d"}), ("alpha_y", {"classify_y"}), ("beta", {"z_d", "z_x", "z_y"})],
)
def test_each_diva_weight_changes_exactly_its_own_terms(diva_case, weight, scaled):
    objective, batch = diva_case("some")
    before, after = (evaluate(objective, batch | {weight: batch[weight] * k})[1] for k in (1, 3))
    for name in before:
        torch.testing.assert_close(after[name], before[name] * (3 if name in scaled else 1))


def test_hidden_labels_do_not_reach_the_unlabelled_bound(diva_case):
    objective, batch = diva_case("some")
    losses = [
        evaluate(objective, batch | {"y": torch.where(batch["labelled"], batch["y"], hidden)})[0]
        for hidden in (0, 2)
    ]
    assert losses[0] == losses[1]


def test_the_decoder_runs_once_however_many_classes_are_enumerated(diva_case):
    objective, batch = diva_case("none")
    seen = []
    objective(**batch)  # the first call also rehearses
    objective.model.decoder.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    objective(**batch)
    assert seen == [12]


def test_beta_w_changes_only_the_kl_of_w(toy, rovae):
    ranker = rovae(trust="gaussian", max_steps=0).fit(toy.images, toy.pairs)
    objective, batch = in_float64(ranker, ranker.batch(toy.images, toy.pairs), shortcut=True)
    before, after = (evaluate(objective, batch | {"beta_w": k})[1] for k in (1.0, 3.0))
    for name in before:
        torch.testing.assert_close(after[name], before[name] * (3 if name == "w" else 1))
