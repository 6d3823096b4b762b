"""Draws of every variable from a Gaussian posterior, and from its prior."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from unbraid.inference.ranking.parameters import parameter_priors, site_names
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior, chunks
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.variables import (
    Variable,
    axis_name,
    by_number,
    simulate,
    trust_variables,
)
from unbraid.inference.ranking.trust import probing
from unbraid.models import ChoiceTrust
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

    def __call__(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        """The draws `numbers`."""
        posterior = self.posterior
        count = len(numbers)
        values = posterior.tensor(self.together.draws(numbers, self.random))
        drawn = dict(zip(self.blocks, values.split(list(map(len, self.blocks.values())), 1), strict=True))
        parts = [draw(count) for draw in self.own]
        own = {name: torch.cat([found[name] for found in parts], 1) for name in (parts[0] if parts else ())}
        shared = posterior.shared_draws(numbers)
        yield from self._latents("posterior", drawn, shared, own)

        annotator = self.votes.get("annotator")
        margin = self._margin(drawn)
        wins = torch.ones_like(margin[0])  # every component can score these
        given = probing.sites(posterior.trust, margin, wins, annotator, {**shared, **own})
        log_prior = {name: given[name]["fn"].log_prob(value) for name, value in {**shared, **own}.items()}
        for name, value in drawn.items():
            log_prior[name] = posterior.prior(name, self.needed, drawn).log_prob(value)
        yield from (self._variable("log_prior", name, value) for name, value in log_prior.items())

        before: dict[str, Tensor] = {}
        for name in reversed(drawn):
            prior = posterior.prior(name, self.needed, before)
            before[name] = prior.expand(drawn[name].shape).sample().to(values)
        sites = probing.sites(posterior.trust, self._margin(before), None, annotator, {})
        shared_before = {name: sites[name]["value"].to(values) for name in shared}
        own_before = {name: sites[name]["value"].to(values) for name in own}
        yield from self._latents("prior", before, shared_before, own_before)
        yield from self._parameters(numbers)

        if wants_votes:
            yield from self._votes((drawn, shared), (before, shared_before))

    def _votes(self, after: tuple[Latents, Latents], before: tuple[Latents, Latents]) -> Iterator[Variable]:
        """The variable "vote", given draws of the scores and shared latents after and before the votes."""
        posterior = self.posterior
        count = len(after[0]["u"])
        ties, others = posterior.tie_counts
        rate = posterior.tensor(self.random.beta(ties + 1e-9, others + 1, (count, 1)))
        chances, at_first = (
            posterior.code_chances(self._margin(drawn), self.votes.get("annotator"), shared, rate).movedim(
                0, -1
            )
            for drawn, shared in (after, before)
        )
        observed = chances.gather(-1, self.votes["vote"].long().expand(count, -1)[..., None])[..., 0]
        yield "log_likelihood", "vote", observed.clamp(min=1e-30).log(), "comparison"
        yield "posterior_predictive", "vote", simulate(chances), "comparison"
        yield "prior_predictive", "vote", simulate(at_first), "comparison"

    def _margin(self, drawn: Latents) -> Tensor:
        margin = drawn["u"][:, self.pairs[:, 0]] - drawn["u"][:, self.pairs[:, 1]]
        if "effect" in drawn:
            margin = margin + drawn["effect"] @ self.votes["vote_covariates"].T
        return margin

    def _latents(self, group: str, drawn: Latents, shared: Latents, own: Latents) -> Iterator[Variable]:
        yield from (self._variable(group, name, value) for name, value in {**drawn, **shared, **own}.items())
        yield from trust_variables(self.posterior.trust, group, own, self.votes.get("annotator"), shared)

    def _parameters(self, numbers: np.ndarray) -> Iterator[Variable]:
        """The stored draws that belong to no plate of the trust component."""
        posterior = self.posterior
        priors = parameter_priors(posterior.trust)
        priors = {site: priors[path] for path, site in site_names(list(priors)).items()}
        for name in sorted(posterior.draws.keys() - {*self.blocks, *posterior.shared_sites}):
            value = posterior.tensor(posterior.flat(name)[numbers % posterior.n_draws])
            yield "posterior", name, value, None
            if name in priors:
                yield "prior", name, priors[name].sample((len(numbers),)), None
                yield "log_prior", name, by_number(priors[name], value), None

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

    def _votes(self, after: tuple[Latents, Latents], before: tuple[Latents, Latents]) -> Iterator[Variable]:
        trust = self.posterior.trust
        assert isinstance(trust, ChoiceTrust)
        vote = self.votes["vote"]
        annotator = self.votes.get("annotator")
        log_chance = trust.log_chance(after[0]["u"][:, self.pairs], vote, annotator, after[1])
        yield "log_likelihood", "vote", log_chance, "comparison"
        for group, (drawn, shared) in (("posterior_predictive", after), ("prior_predictive", before)):
            answers = probing.sites(trust, drawn["u"][:, self.pairs], vote, annotator, shared)["vote"]["fn"]
            yield group, "vote", answers.sample().to(torch.int8), "comparison"
