"""Draws of every variable for ArviZ, from a posterior and from its prior."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Distribution, Independent

from unbraid.inference.draws import density
from unbraid.inference.ranking.parameters import Lifted, present_values
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior, chunks
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.story_run import StoryRun
from unbraid.inference.ranking.trust import integration, summaries
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models import ScoreModel
from unbraid.models.rovae.scores import stock_margin
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import TIE

#: The group, the variable's name, its values with the draws first, and the name of its next axis.
Variable = tuple[str, str, Tensor, str | None]

_AXES = {"items": "item", "votes": "comparison", "annotators": "annotator"}


class Draws(ABC):
    """The variables of some items and votes. Those of the votes' own values come only if `wants_votes`."""

    @abstractmethod
    def after_votes(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        """The posterior's draws `numbers`."""

    @abstractmethod
    def before_votes(self, count: int, wants_votes: bool) -> Iterator[Variable]:
        """`count` draws from the prior. Each has parameters of its own, from their priors."""


def draws_for(posterior: Posterior, items: np.ndarray, rows: np.ndarray, seed: int) -> Draws:
    """The draws for the `items` and the fitted votes `rows`. Use them while `reading`."""
    if isinstance(posterior, SampledPosterior):
        return _SampledDraws(posterior, items, rows, seed)
    assert isinstance(posterior, GaussianPosterior)
    return _GaussianDraws(posterior, items, rows, seed)


class _GaussianDraws(Draws):
    """Many draws at once, from the Gaussian and the trust component alone."""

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
        self.bound = posterior.bound(rows)
        if not votes.choices:  # every component can score a win
            self.bound = replace(self.bound, vote=torch.ones_like(self.bound.vote))
        self.lifted = _lifted_copy(posterior)
        self.unfitted = replace(posterior, model=self.lifted.story)

    def after_votes(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        posterior = self.posterior
        values = posterior.tensor(self.together.draws(numbers, self.random))
        drawn = dict(zip(self.blocks, values.split(list(map(len, self.blocks.values())), 1), strict=True))
        parts = [draw(len(numbers)) for draw in self.own]
        own = {name: torch.cat([found[name] for found in parts], 1) for name in (parts[0] if parts else ())}
        shared = posterior.shared_draws(numbers)
        bound = self.bound.at(shared)
        yield from self._latents("posterior", {**drawn, **shared, **own})
        yield from _of_trust("posterior", bound, own)

        sites = bound.at(own).sites(self._margin(drawn))
        log_prior = {name: density(sites[name]) for name in (*shared, *own)}
        for name, value in drawn.items():
            log_prior[name] = posterior.prior(name, self.needed, drawn).log_prob(value)
        yield from self._latents("log_prior", log_prior)
        yield from self._parameters(numbers)
        if wants_votes:
            log_chance, votes = self._votes(bound, self._margin(drawn))
            yield "log_likelihood", "vote", log_chance, "comparison"
            yield "posterior_predictive", "vote", votes, "comparison"

    def before_votes(self, count: int, wants_votes: bool) -> Iterator[Variable]:
        parameters = self.lifted.prior_draws(count)
        yield from (("prior", name, values, None) for name, values in parameters.items())
        each = ({name: values[number] for name, values in parameters.items()} for number in range(count))
        with pyro.validation_enabled(False):
            variables = _together(self._from_prior(draw, wants_votes) for draw in each)
        yield from variables

    def _from_prior(self, parameters: Latents, wants_votes: bool) -> Iterator[Variable]:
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

        margin = self._margin(drawn)
        bound = replace(self.bound, trust=self.unfitted.trust)
        sites = bound.sites(margin)
        shared = {name: sites[name]["value"] for name in posterior.shared_sites if name in posterior.draws}
        own = {name: sites[name]["value"] for name in posterior.vote_sites}
        yield from self._latents("prior", drawn | shared | own)
        yield from _of_trust("prior", bound.at(shared), own)
        if wants_votes:
            votes = _answers(sites, bound.vote)
            if votes is None:
                votes = _simulate(posterior.code_chances(bound.at(shared), margin, 0.0).movedim(0, -1))
            yield "prior_predictive", "vote", votes, "comparison"

    def _margin(self, drawn: Latents) -> Tensor:
        margin = stock_margin(drawn["u"], self.pairs, self.bound.vote)
        if "effect" in drawn:
            margin = margin + drawn["effect"] @ self.votes["vote_covariates"].T
        return margin

    def _votes(self, bound: BoundTrust, margin: Tensor) -> tuple[Tensor, Tensor]:
        """The log likelihood of the votes, and new votes, at these draws."""
        posterior = self.posterior
        if posterior.data.choices:
            return integration.log_chance(bound, margin), bound.sites(margin)["vote"]["fn"].sample().to(
                torch.int8
            )
        rate = posterior.tensor(_tie_rates(posterior, len(margin), self.random)[:, None])
        chances = posterior.code_chances(bound, margin, rate).movedim(0, -1)
        observed = chances.gather(-1, self.votes["vote"].long().expand_as(margin)[..., None])[..., 0]
        return observed.clamp(min=1e-30).log(), _simulate(chances)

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
        yield from _log_priors(self.lifted, values)

    def _latents(self, group: str, latents: Latents) -> Iterator[Variable]:
        """`latents`, each with its axis named after its plate."""
        shared = self.posterior.shared_sites
        for name, value in latents.items():
            if name == "u":
                yield group, name, value[:, self.items], "item"
            elif name in self.blocks:
                yield group, name, value, "covariate" if name == "effect" else None
            elif name not in shared:
                yield group, name, value, "comparison"
            elif plates := [each.name for each in shared[name]["cond_indep_stack"] if each.name != "draws"]:
                yield group, name, value, _AXES.get(plates[0], plates[0])
            else:
                yield group, name, value[:, 0], None


class _SampledDraws(Draws):
    """One draw at a time, from a run of the user's own story."""

    def __init__(self, posterior: SampledPosterior, items: np.ndarray, rows: np.ndarray, seed: int) -> None:
        self.posterior = posterior
        self.model = posterior.model
        self.items = posterior.tensor(items)
        self.rows = rows
        self.bound = posterior.bound(rows)
        self.random = np.random.default_rng(seed)
        prior = posterior.joint.prior
        held = [name for name in prior.shares_in_use() if f"prior.{name}" not in self.model.sites]
        self.held = Lifted(prior, {name: present_values(prior)[name] for name in held})  # as the chains began

    def after_votes(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        runs = self.posterior.runs(self.rows, numbers % self.posterior.n_draws)
        yield from _together(_as_one_draw(self._at_draw(run, wants_votes)) for run in runs)
        for name in self.held.sites:
            value = self.held.story.get_parameter(name)
            yield "posterior", name, value.expand(len(numbers), *value.shape), None

    def before_votes(self, count: int, wants_votes: bool) -> Iterator[Variable]:
        run_at = self.posterior.run_on_fitted(self.rows)
        yield from _together(_as_one_draw(self._from_prior(run_at({}), wants_votes)) for _ in range(count))
        yield from (("prior", name, value, None) for name, value in self.held.prior_draws(count).items())

    def _at_draw(self, run: StoryRun, wants_votes: bool) -> Iterator[Variable]:
        """One draw from the posterior."""
        posterior = self.posterior
        with poutine.condition(data=dict(run.own_latents())):
            sites = run.sites()
        yield from self._latents("posterior", sites, run.draw)
        if "weights" in run.draw:
            yield "posterior", "weights", run.draw["weights"], None
        for name in run.joint.latents:
            log_prior = _by_number(sites[name]["fn"], sites[name]["value"])
            # ArviZ gives a variable the same axes in each group.
            if log_prior.shape == sites[name]["value"].shape:
                yield self._variable("log_prior", sites[name], log_prior)
        yield from _log_priors(self.model, run.draw)
        if not wants_votes:
            return
        rate = _tie_rates(posterior, 1, self.random)[0]
        log_chance = posterior.with_tie_rate(self.rows, run.log_chance().cpu().numpy(), rate)
        yield "log_likelihood", "vote", torch.from_numpy(log_chance), "comparison"
        if run.votes.choices:
            yield (
                "posterior_predictive",
                "vote",
                run.sites()["vote"]["fn"].sample().to(torch.int8),
                "comparison",
            )
        else:
            yield "posterior_predictive", "vote", _simulate(run.code_chances()), "comparison"

    def _from_prior(self, run: StoryRun, wants_votes: bool) -> Iterator[Variable]:
        """One draw from the prior."""
        parameters = {name: value[0] for name, value in self.model.prior_draws(1).items()}
        self.model.assign(parameters)
        sites = run.sites()
        yield from self._latents("prior", sites, parameters)
        if not wants_votes:
            return
        votes = _answers(sites, run.batch["vote"])
        if votes is None:
            latents = {name: sites[name]["value"] for name in run.joint.latents}
            chances = replace(run, draw=latents, positions=None).code_chances()
            if not self.posterior.ties:  # only the votes have shown that there are any
                chances[:, TIE] = 0
            votes = _simulate(chances)
        yield "prior_predictive", "vote", votes, "comparison"

    def _latents(self, group: str, sites: dict, draw: dict[str, Tensor]) -> Iterator[Variable]:
        posterior = self.posterior
        yield from ((group, name, draw[name], None) for name in self.model.sites.values())
        for name, site in sites.items():
            if name in posterior.joint.latents or site["infer"].get("_deterministic"):
                yield self._variable(group, site, site["value"])
        if not posterior.can_answer or posterior.shared_sites.keys() - sites.keys():
            return
        shared = posterior.shared_among({name: site["value"] for name, site in sites.items()})
        own = {name: sites[name]["value"][None] for name in posterior.vote_sites if name in sites}
        for _, name, value, axis in _of_trust(group, self.bound.at(shared), own):
            yield group, name, value[0], axis

    def _variable(self, group: str, site: dict, value: Tensor) -> Variable:
        """A site's values, with the first axis named after the site's outermost plate."""
        plates = [plate for plate in site["cond_indep_stack"] if value.dim() and plate.size == len(value)]
        outermost = min(plates, key=lambda plate: plate.dim).name if plates else None
        if site["name"] == "u" or outermost in ("items", "item"):
            return group, site["name"], value[self.items], "item"
        if site["name"] == "effect" and value.dim():
            return group, "effect", value, "covariate"
        return group, site["name"], value, outermost and _AXES.get(outermost, outermost)


def _lifted_copy(posterior: GaussianPosterior) -> Lifted:
    """A copy of the story, with the priors of all parameters that the votes have had a say in.

    Those include the ones that a fit learns first, and then holds while it learns the rest.
    """
    decoder = getattr(posterior.model, "decoder", None)
    model = copy.deepcopy(posterior.model, {id(decoder): decoder})
    held = ["trust.order.raw_tie_width"]
    if isinstance(model, ScoreModel):
        held += [f"prior.{name}" for name in model.prior.shares_in_use()]
    centres = {}
    for path, value in present_values(model).items():
        of_votes = path.startswith(("prior.log_spread", "prior_u.", "trust."))
        if path in held or (of_votes and model.get_parameter(path).requires_grad):
            centres[path] = posterior.centres.get(path, value)
    return Lifted(model, centres)


def _of_trust(group: str, bound: BoundTrust, own: Latents) -> Iterator[Variable]:
    """What the trust component derives from draws of its latents, for each vote and for each annotator."""
    if own:
        for name, value in summaries.variables(bound, own).items():
            yield group, name, value, "comparison"
    for name, value in bound.trust.annotator_variables(bound.given).items():
        yield group, name, value, "annotator"


def _log_priors(lifted: Lifted, values: Latents) -> Iterator[Variable]:
    """The log priors of a story's parameters."""
    for path, name in lifted.sites.items():
        yield "log_prior", name, _by_number(lifted.priors[path], values[name]), None


def _by_number(prior: Distribution, value: Tensor) -> Tensor:
    """The log density of each number of `value`, where they are independent, and else their joint one."""
    while isinstance(prior, Independent):
        prior = prior.base_dist
    return prior.log_prob(value)


def _tie_rates(posterior: Posterior, count: int, random: np.random.Generator) -> np.ndarray:
    """Draws of the share of ties, for a story that has them come at random."""
    ties, others = posterior.tie_counts
    return random.beta(ties + 1e-9, others + 1, count)


def _answers(sites: dict, told: Tensor) -> Tensor | None:
    """New votes from a run of a story on the votes `told`, unless it observes those in a way of its own."""
    site = sites.get("vote")
    if site is None or site["value"] is not told:
        return None
    return site["fn"].sample().to(torch.int8)


def _simulate(probabilities: Tensor) -> Tensor:
    """A draw of `vote`, from probabilities along the last axis."""
    return dist.Categorical(probabilities.clamp(min=0), validate_args=False).sample().to(torch.int8)


def _as_one_draw(variables: Iterator[Variable]) -> Iterator[Variable]:
    return ((group, name, value[None], axis) for group, name, value, axis in variables)


def _together(draws: Iterable[Iterable[Variable]]) -> Iterator[Variable]:
    """The variables of single `draws`, each joined along its first axis."""
    found: dict[tuple, list[Tensor]] = defaultdict(list)
    for draw in draws:
        for group, name, value, axis in draw:
            found[group, name, axis].append(value)
    return ((group, name, torch.cat(each), axis) for (group, name, axis), each in found.items())
