"""Draws of every variable of a user's own story, from its posterior and from its prior."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.parameters import Lifted, parameter_priors
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.posterior.story_run import StoryRun
from unbraid.inference.ranking.posterior.variables import (
    Variable,
    answers_at,
    axis_name,
    by_number,
    simulate,
    together,
    trust_variables,
)
from unbraid.inference.ranking.trust.columns import on_votes
from unbraid.models.rovae.vote_codes import TIE


class SampledDraws:
    """Draws for ArviZ, for the `items` and the votes `rows`. Use it while `reading`."""

    def __init__(self, posterior: SampledPosterior, items: np.ndarray, rows: np.ndarray, seed: int) -> None:
        self.posterior = posterior
        self.model = posterior.model
        self.items = posterior.tensor(items)
        self.rows = rows
        self.judge = on_votes(posterior.trust, posterior.data.take(rows), posterior.device)
        self.random = np.random.default_rng(seed)
        prior = copy.deepcopy(posterior.joint.prior).requires_grad_(True)
        priors = parameter_priors(prior)
        held = [name for name in prior.shares_in_use() if f"prior.{name}" not in self.model.sites]
        self.held = Lifted(prior, {name: priors[name] for name in held})  # learned before the chains ran

    def after_votes(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        """The posterior's draws `numbers`."""
        runs = self.posterior.runs(self.rows, numbers % self.posterior.n_draws)
        yield from together(_as_one_draw(self._after_votes(run, wants_votes)) for run in runs)
        for name in self.held.sites:
            value = self.held.story.get_parameter(name)
            yield "posterior", name, value.expand(len(numbers), *value.shape), None

    def before_votes(self, count: int, wants_votes: bool) -> Iterator[Variable]:
        """`count` draws from the prior."""
        run_at = self.posterior.run_on_fitted(self.rows)
        yield from together(_as_one_draw(self._before_votes(run_at({}), wants_votes)) for _ in range(count))
        yield from (("prior", name, value, None) for name, value in self.held.prior_draws(count).items())

    def _after_votes(self, run: StoryRun, wants_votes: bool) -> Iterator[Variable]:
        posterior = self.posterior
        with poutine.condition(data=dict(run.own_latents())):
            sites = run.sites()
        yield from self._latents("posterior", sites, run.draw)
        if "weights" in run.draw:
            yield "posterior", "weights", run.draw["weights"], None
        for name in run.joint.latents:
            log_prior = by_number(sites[name]["fn"], sites[name]["value"])
            # ArviZ gives a variable the same axes in each group.
            if log_prior.shape == sites[name]["value"].shape:
                yield self._variable("log_prior", sites[name], log_prior)
        for path, name in self.model.sites.items():
            yield "log_prior", name, by_number(self.model.priors[path], run.draw[name]), None
        if wants_votes:
            ties, others = posterior.tie_counts
            rate = self.random.beta(ties + 1e-9, others + 1)
            log_chance = posterior.with_tie_rate(self.rows, run.log_chance().cpu().numpy(), rate)
            yield "log_likelihood", "vote", torch.from_numpy(log_chance), "comparison"
            yield "posterior_predictive", "vote", self._votes(run), "comparison"

    def _before_votes(self, run: StoryRun, wants_votes: bool) -> Iterator[Variable]:
        parameters = {name: value[0] for name, value in self.model.prior_draws(1).items()}
        self.model.assign(parameters)
        sites = run.sites()
        yield from self._latents("prior", sites, parameters)
        if not wants_votes:
            return
        votes = answers_at(sites, run.batch["vote"])
        if votes is None:
            latents = {name: sites[name]["value"] for name in run.joint.latents}
            chances = replace(run, draw=latents, positions=None).code_chances()
            if not self.posterior.ties:  # only the votes have shown that there are any
                chances[:, TIE] = 0
            votes = simulate(chances)
        yield "prior_predictive", "vote", votes, "comparison"

    def _votes(self, run: StoryRun) -> Tensor:
        if not run.votes.choices:
            return simulate(run.code_chances())
        return run.sites()["vote"]["fn"].sample().to(torch.int8)

    def _latents(self, group: str, sites: dict, draw: dict[str, Tensor]) -> Iterator[Variable]:
        posterior = self.posterior
        yield from ((group, name, draw[name], None) for name in self.model.sites.values())
        for name, site in sites.items():
            if name in posterior.joint.latents or site["infer"].get("_deterministic"):
                yield self._variable(group, site, site["value"])
        if not posterior.can_answer or posterior.shared_sites.keys() - sites.keys():
            return
        shared = {
            k: sites[k]["value"].reshape(site["value"].shape) for k, site in posterior.shared_sites.items()
        }
        own = {name: sites[name]["value"][None] for name in posterior.vote_sites if name in sites}
        trust, annotator = self.judge
        for _, name, value, axis in trust_variables(trust, group, own, annotator, shared):
            yield group, name, value[0], axis

    def _variable(self, group: str, site: dict, value: Tensor) -> Variable:
        """A site's values, with the first axis named after the site's outermost plate."""
        plates = [plate for plate in site["cond_indep_stack"] if value.dim() and plate.size == len(value)]
        axis = axis_name(min(plates, key=lambda plate: plate.dim).name) if plates else None
        if site["name"] == "u" or axis == "item":
            return group, site["name"], value[self.items], "item"
        if site["name"] == "effect" and value.dim():
            axis = "covariate"
        return group, site["name"], value, axis


def _as_one_draw(variables: Iterator[Variable]) -> Iterator[Variable]:
    return ((group, name, value[None], axis) for group, name, value, axis in variables)
