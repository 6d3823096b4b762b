"""Draws of every variable of a user's own story, from its posterior and from its prior."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.posterior.by_draws import code_chances, with_tie_rate
from unbraid.inference.ranking.posterior.gaussian_draws import axis_name, by_number, simulate
from unbraid.inference.ranking.posterior.replay import Telling, of_fitted
from unbraid.inference.ranking.posterior.state import PosteriorState, Variable
from unbraid.models.rovae.parameters import Lifted


class StoryDraws:
    """Draws for ArviZ, for the `items` and the votes `rows`. Use it while `reading`."""

    def __init__(self, state: PosteriorState, items: np.ndarray, rows: np.ndarray, seed: int) -> None:
        assert isinstance(state.model, Lifted)
        self.state = state
        self.model = state.model
        self.items = state.tensor(items)
        self.rows = rows
        self.random = np.random.default_rng(seed)

    def __call__(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        """The draws `numbers`."""
        found: dict[tuple, list[Tensor]] = defaultdict(list)
        for telling in of_fitted(self.state, self.rows, numbers % self.state.n_draws):
            for group, name, value, axis in self._of_one(telling, wants_votes):
                found[group, name, axis].append(value)
        return ((group, name, torch.stack(each), axis) for (group, name, axis), each in found.items())

    def _of_one(self, telling: Telling, wants_votes: bool) -> Iterator[Variable]:
        state = self.state
        with poutine.condition(data=dict(telling.own_latents())):
            sites = telling.sites()
        yield from self._latents("posterior", sites, telling.draw)
        if "weights" in telling.draw:
            yield "posterior", "weights", telling.draw["weights"], None
        for name in telling.joint.latents:
            log_prior = by_number(sites[name]["fn"], sites[name]["value"])
            if (
                log_prior.shape == sites[name]["value"].shape
            ):  # ArviZ gives a variable the same axes in each group
                yield self._variable("log_prior", sites[name], log_prior)
        for path, name in self.model.sites.items():
            yield "log_prior", name, by_number(self.model.priors[path], telling.draw[name]), None
        if wants_votes:
            ties, others = state.tie_counts
            rate = self.random.beta(ties + 1e-9, others + 1)
            log_chance = with_tie_rate(state, self.rows, telling.log_chance().cpu().numpy(), rate)
            yield "log_likelihood", "vote", torch.from_numpy(log_chance), "comparison"
            yield "posterior_predictive", "vote", self._votes(telling), "comparison"

        draw = {name: self.model.priors[path].sample() for path, name in self.model.sites.items()}
        with self.model.at(draw):
            sites = Telling(state, telling.votes, {}).sites()
            yield from self._latents("prior", sites, draw)
            if wants_votes:
                latents = {name: sites[name]["value"] for name in telling.joint.latents}
                yield (
                    "prior_predictive",
                    "vote",
                    self._votes(Telling(state, telling.votes, latents)),
                    "comparison",
                )

    def _votes(self, telling: Telling) -> Tensor:
        if not telling.votes.choices:
            return simulate(code_chances(telling))
        return telling.sites()["vote"]["fn"].sample().to(torch.int8)

    def _latents(self, group: str, sites: dict, draw: dict[str, Tensor]) -> Iterator[Variable]:
        state = self.state
        assert state.joint is not None
        yield from ((group, name, draw[name], None) for name in self.model.sites.values())
        for name, site in sites.items():
            if name in state.joint.latents or site["infer"].get("_deterministic"):
                yield self._variable(group, site, site["value"])
        if not state.can_answer or state.trust_sites[0].keys() - sites.keys():
            return
        shared = {
            k: sites[k]["value"].reshape(site["value"].shape) for k, site in state.trust_sites[0].items()
        }
        own = {name: sites[name]["value"][None] for name in state.trust_sites[1] if name in sites}
        who = state.data.annotator
        annotator = None if who is None else state.tensor(who[self.rows])
        derived = state.trust.variables(own, annotator, shared) if own else {}
        yield from ((group, name, value[0], "comparison") for name, value in derived.items())
        yield from ((group, k, v[0], "annotator") for k, v in state.trust.annotator_variables(shared).items())

    def _variable(self, group: str, site: dict, value: Tensor) -> Variable:
        """A site's values, with the first axis named after the site's outermost plate."""
        plates = [plate for plate in site["cond_indep_stack"] if value.dim() and plate.size == len(value)]
        axis = axis_name(min(plates, key=lambda plate: plate.dim).name) if plates else None
        if site["name"] == "u" or axis == "item":
            return group, site["name"], value[self.items], "item"
        return group, site["name"], value, "covariate" if site["name"] == "effect" and value.dim() else axis
