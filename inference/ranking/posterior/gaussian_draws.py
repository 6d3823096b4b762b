"""Draws of every variable from a Gaussian posterior, and from its prior."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pyro
import torch
from torch import Tensor

from unbraid.inference.ranking.parameters import Lifted, parameter_priors
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior, chunks
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.variables import (
    Variable,
    answers_at,
    axis_name,
    by_number,
    simulate,
    together,
    trust_variables,
)
from unbraid.inference.ranking.trust import probing
from unbraid.inference.ranking.trust.columns import on_votes
from unbraid.models import ChoiceTrust, ScoreModel
from unbraid.models.rovae.trust_component import Latents


class GaussianDraws:
    """Draws of every variable for ArviZ, for the `items` and the votes `rows`. Use it while `reading`."""

    def __init__(self, posterior: GaussianPosterior, items: np.ndarray, rows: np.ndarray, seed: int) -> None:
        self.posterior = posterior
        self.random = np.random.default_rng(seed)
        votes = posterior.data.take(rows)
        self.votes = votes.tensors(posterior.device)
        self.needed, inverse = np.unique(np.concatenate([items, votes.pairs.ravel()]), return_inverse=True)
        self.items = posterior.tensor(inverse[: len(items)])
        self.pairs = posterior.tensor(inverse[len(items) :].reshape(votes.pairs.shape))
        self.blocks = {"u": posterior.raw.take(self.needed)}
        for name in ("weights", "effect"):
            if coefficients := posterior.coefficients(name):
                self.blocks[name] = coefficients
        self.together = reduce(Scores.joined, self.blocks.values())
        self.own = [posterior.vote_latents(part) for part in chunks(rows)] if posterior.vote_sites else []
        self.trust, self.annotator = on_votes(posterior.trust, votes, posterior.device)

        self.lifted = _lifted_copy(posterior)
        self.unfitted = replace(posterior, model=self.lifted.story)
        self.unfitted_trust = on_votes(self.unfitted.trust, votes, posterior.device)[0]

    def after_votes(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        """The posterior's draws `numbers`."""
        posterior = self.posterior
        values = posterior.tensor(self.together.draws(numbers, self.random))
        drawn = dict(zip(self.blocks, values.split(list(map(len, self.blocks.values())), 1), strict=True))
        parts = [draw(len(numbers)) for draw in self.own]
        own = {name: torch.cat([found[name] for found in parts], 1) for name in (parts[0] if parts else ())}
        shared = posterior.shared_draws(numbers)
        yield from (self._variable("posterior", *each) for each in {**drawn, **shared, **own}.items())
        yield from trust_variables(self.trust, "posterior", own, self.annotator, shared)

        given = probing.sites(self.trust, *self._told(drawn), self.annotator, {**shared, **own})
        log_prior = {name: given[name]["fn"].log_prob(value) for name, value in {**shared, **own}.items()}
        for name, value in drawn.items():
            log_prior[name] = posterior.prior(name, self.needed, drawn).log_prob(value)
        yield from (self._variable("log_prior", name, value) for name, value in log_prior.items())
        yield from self._parameters(numbers)
        if wants_votes:
            yield from self._votes(drawn, shared)

    def before_votes(self, count: int, wants_votes: bool) -> Iterator[Variable]:
        """`count` draws from the prior. Each has parameters of its own, from their priors."""
        parameters = self.lifted.prior_draws(count)
        yield from (("prior", name, values, None) for name, values in parameters.items())
        each = ({name: values[number] for name, values in parameters.items()} for number in range(count))
        with pyro.validation_enabled(False):
            variables = together(self._at_parameters(draw, wants_votes) for draw in each)
        yield from variables

    def _at_parameters(self, parameters: Latents, wants_votes: bool) -> Iterator[Variable]:
        """One draw from the prior."""
        self.lifted.assign(parameters)
        posterior = self.posterior
        drawn: dict[str, Tensor] = {}
        for name in reversed(self.blocks):
            prior = self.unfitted.prior(name, self.needed, drawn)
            drawn[name] = prior.expand((1, len(self.blocks[name]))).sample().to(posterior.device)
        if posterior.features is not None:  # the networks' score has learned from votes, so noise stands in
            learned = posterior.tensor(posterior.h[self.needed, 0])
            drawn["u"] += drawn["weights"][:, :1] * (torch.randn_like(learned) - learned)

        margin, told = self._told(drawn)
        sites = probing.sites(self.unfitted_trust, margin, told, self.annotator, {})
        shared = {name: sites[name]["value"] for name in posterior.shared_sites if name in posterior.draws}
        own = {name: sites[name]["value"] for name in posterior.vote_sites}
        yield from (self._variable("prior", *each) for each in {**drawn, **shared, **own}.items())
        yield from trust_variables(self.unfitted_trust, "prior", own, self.annotator, shared)
        if wants_votes:
            votes = answers_at(sites, told)
            if votes is None:
                votes = simulate(
                    self.unfitted.code_chances(margin, self.annotator, shared, 0.0).movedim(0, -1)
                )
            yield "prior_predictive", "vote", votes, "comparison"

    def _told(self, drawn: Latents) -> tuple[Tensor, Tensor]:
        """The margins at these draws, and votes on them that every component can score."""
        margin = drawn["u"][:, self.pairs[:, 0]] - drawn["u"][:, self.pairs[:, 1]]
        if "effect" in drawn:
            margin = margin + drawn["effect"] @ self.votes["vote_covariates"].T
        return margin, torch.ones_like(margin[0])

    def _votes(self, drawn: Latents, shared: Latents) -> Iterator[Variable]:
        """The log likelihood of the votes, and new votes, at these draws."""
        posterior = self.posterior
        count = len(drawn["u"])
        ties, others = posterior.tie_counts
        rate = posterior.tensor(self.random.beta(ties + 1e-9, others + 1, (count, 1)))
        chances = posterior.code_chances(self._told(drawn)[0], self.annotator, shared, rate).movedim(0, -1)
        observed = chances.gather(-1, self.votes["vote"].long().expand(count, -1)[..., None])[..., 0]
        yield "log_likelihood", "vote", observed.clamp(min=1e-30).log(), "comparison"
        yield "posterior_predictive", "vote", simulate(chances), "comparison"

    def _parameters(self, numbers: np.ndarray) -> Iterator[Variable]:
        """The learned parameters, and other stored draws that belong to no plate of the trust component.

        A parameter without draws has its most probable value in each.
        """
        posterior = self.posterior
        values = {}
        for path, name in self.lifted.sites.items():
            best = posterior.model.get_parameter(path)
            values[name] = best.expand(len(numbers), *best.shape)
        for name in sorted(posterior.draws.keys() - {*self.blocks, *posterior.shared_sites}):
            values[name] = posterior.tensor(posterior.flat(name)[numbers % posterior.n_draws])
        yield from (("posterior", name, value, None) for name, value in values.items())
        for path, name in self.lifted.sites.items():
            yield "log_prior", name, by_number(self.lifted.priors[path], values[name]), None

    def _variable(self, group: str, name: str, value: Tensor) -> Variable:
        """A latent, with its axis named after its plate."""
        if name == "u":
            return group, name, value[:, self.items], "item"
        if name in self.blocks:
            return group, name, value, "covariate" if name == "effect" else None
        if name not in self.posterior.shared_sites:
            return group, name, value, "comparison"
        plates = [plate.name for plate in self.posterior.shared_sites[name]["cond_indep_stack"]]
        plates.remove("draws")
        if plates:
            return group, name, value, axis_name(plates[0])
        return group, name, value[:, 0], None


class ChoiceDraws(GaussianDraws):
    """The same for choices among several."""

    def _told(self, drawn: Latents) -> tuple[Tensor, Tensor]:
        return drawn["u"][:, self.pairs], self.votes["vote"]

    def _votes(self, drawn: Latents, shared: Latents) -> Iterator[Variable]:
        assert isinstance(self.trust, ChoiceTrust)
        scores, told = self._told(drawn)
        yield (
            "log_likelihood",
            "vote",
            self.trust.log_chance(scores, told, self.annotator, shared),
            "comparison",
        )
        answers = probing.sites(self.trust, scores, told, self.annotator, shared)["vote"]["fn"].sample()
        yield "posterior_predictive", "vote", answers.to(torch.int8), "comparison"


def _lifted_copy(posterior: GaussianPosterior) -> Lifted:
    """A copy of the story, with the priors of all parameters that the votes have had a say in.

    Those include the ones that a fit learns first, and then holds while it learns the rest.
    """
    decoder = getattr(posterior.model, "decoder", None)
    model = copy.deepcopy(posterior.model, {id(decoder): decoder})
    shares = []
    if isinstance(model, ScoreModel):
        shares = [f"prior.{name}" for name in model.prior.shares_in_use()]
    for path, parameter in model.named_parameters():
        if path in shares or path == "trust.order.raw_tie_width":
            parameter.requires_grad_(True)
    priors = parameter_priors(model, posterior.centres)
    learned = (*shares, "prior.log_spread", "prior_u.", "trust.")
    return Lifted(model, {path: prior for path, prior in priors.items() if path.startswith(learned)})
