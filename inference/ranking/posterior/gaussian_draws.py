"""Draws of every variable from a Gaussian posterior, and from its prior."""

from collections.abc import Callable, Iterator

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Normal

from unbraid.inference.draws import sites as sites_of
from unbraid.inference.ranking.posterior.by_quadrature import code_chances
from unbraid.inference.ranking.posterior.state import PosteriorState, Variable, chunks
from unbraid.models.rovae.parameters import parameter_priors, site_names
from unbraid.models.rovae.trust_base import Latents


class GaussianDraws:
    """Draws of every variable for ArviZ, for the `items` and the votes `rows`. Use it while `reading`."""

    def __init__(
        self, state: PosteriorState, items: np.ndarray, rows: np.ndarray, latents: Callable, seed: int
    ) -> None:
        self.state = state
        self.random = np.random.default_rng(seed)
        votes = state.data.take(rows)
        self.votes = votes.tensors(state.device)
        self.needed, inverse = np.unique(np.concatenate([items, votes.pairs.ravel()]), return_inverse=True)
        self.items = state.tensor(inverse[: len(items)])
        self.pairs = state.tensor(inverse[len(items) :].reshape(-1, 2))
        self.blocks = {"u": state.raw.take(self.needed)}
        self.blocks |= {name: found for name in ("weights", "effect") if (found := state.coefficients(name))}
        self.own = [latents(state, part, True) for part in chunks(rows)] if state.trust_sites[1] else []

    def __call__(self, numbers: np.ndarray, wants_votes: bool) -> Iterator[Variable]:
        """The draws `numbers`."""
        state = self.state
        count = len(numbers)
        joint, *others = self.blocks.values()
        for block in others:
            joint = joint.joined(block)
        values = state.tensor(joint.draws(numbers, self.random))
        drawn = dict(zip(self.blocks, values.split(list(map(len, self.blocks.values())), 1), strict=True))
        parts = [own.draw(count) for own in self.own]
        own = {name: torch.cat([found[name] for found in parts], 1) for name in (parts[0] if parts else ())}
        shared = state.shared_draws(numbers)
        yield from self._latents("posterior", drawn, shared, own)

        vote = self.votes["vote"]
        annotator = self.votes.get("annotator")
        decided = torch.where(vote == 2, 1, vote)  # every component can score these
        given = state.trust.sites(self._margin(drawn), decided, annotator, {**shared, **own})
        log_prior = {name: given[name]["fn"].log_prob(value) for name, value in {**shared, **own}.items()}
        log_prior |= {name: self._prior(name, drawn).log_prob(value) for name, value in drawn.items()}
        yield from (self._variable("log_prior", name, value) for name, value in log_prior.items())

        before: dict[str, Tensor] = {}
        for name in reversed(drawn):
            before[name] = self._prior(name, before).expand(drawn[name].shape).sample().to(values)
        sites = state.trust.sites(self._margin(before), None, annotator, {})
        shared_before = {name: sites[name]["value"].to(values) for name in shared}
        yield from self._latents(
            "prior", before, shared_before, {k: sites[k]["value"].to(values) for k in own}
        )
        yield from self._parameters(numbers)

        if wants_votes:
            ties, others_count = state.tie_counts
            rate = state.tensor(self.random.beta(ties + 1e-9, others_count + 1, (count, 1)))
            after = code_chances(state, self._margin(drawn), annotator, shared, rate).movedim(0, -1)
            observed = after.gather(-1, vote.long().expand(count, -1)[..., None])[..., 0]
            yield "log_likelihood", "vote", observed.clamp(min=1e-30).log(), "comparison"
            yield "posterior_predictive", "vote", simulate(after), "comparison"
            at_first = code_chances(state, self._margin(before), annotator, shared_before, rate)
            yield "prior_predictive", "vote", simulate(at_first.movedim(0, -1)), "comparison"

    def _margin(self, drawn: Latents) -> Tensor:
        margin = drawn["u"][:, self.pairs[:, 0]] - drawn["u"][:, self.pairs[:, 1]]
        return margin + drawn["effect"] @ self.votes["vote_covariates"].T if "effect" in drawn else margin

    def _prior(self, name: str, drawn: Latents) -> torch.distributions.Distribution:
        model = self.state.model
        if hasattr(model, "latents"):
            return traced(model.latents, self.state, self.needed)["u"]["fn"]  # type: ignore[arg-type]
        if name != "u":
            return model.prior()[0] if name == "weights" else model.prior_effect()  # type: ignore[operator]
        h = self.state.tensor(self.state.numbers["h"][self.needed])
        return Normal(drawn["weights"] @ h.T if h.shape[1] else 0.0, model.prior()[1])  # type: ignore[operator]

    def _latents(self, group: str, drawn: Latents, shared: Latents, own: Latents) -> Iterator[Variable]:
        trust = self.state.trust
        yield from (self._variable(group, name, value) for name, value in {**drawn, **shared, **own}.items())
        derived = trust.variables(own, self.votes.get("annotator"), shared) if own else {}
        yield from ((group, name, value, "comparison") for name, value in derived.items())
        yield from ((group, k, value, "annotator") for k, value in trust.annotator_variables(shared).items())

    def _parameters(self, numbers: np.ndarray) -> Iterator[Variable]:
        """The stored draws that belong to no plate of the trust component."""
        state = self.state
        priors = parameter_priors(state.trust)
        priors = {site: priors[path] for path, site in site_names(list(priors)).items()}
        for name in state.draws.keys() - {"diverging", *self.blocks, *state.trust_sites[0]}:
            value = state.tensor(state.flat(name)[numbers % state.n_draws])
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
        if name not in self.state.trust_sites[0]:
            return group, name, value, "comparison"
        plates = [plate.name for plate in self.state.trust_sites[0][name]["cond_indep_stack"]]
        plates.remove("draws")
        return (group, name, value, axis_name(plates[0])) if plates else (group, name, value[:, 0], None)


def traced(latents: Callable, state: PosteriorState, items: np.ndarray) -> dict:
    """The sites of a story's `latents` for these fitted items."""
    columns = {name: state.tensor(column[items]) for name, column in state.data.per_item.items()}
    return sites_of(latents, **{"d": state.tensor(np.zeros(len(items), int))} | columns)


def axis_name(plate: str) -> str:
    """What ArviZ calls the axis of a plate."""
    return {"items": "item", "votes": "comparison", "annotators": "annotator"}.get(plate, plate)


def simulate(probabilities: Tensor) -> Tensor:
    """A draw of `vote`, from probabilities along the last axis."""
    return dist.Categorical(probabilities.clamp(min=0), validate_args=False).sample().to(torch.int8)


def by_number(prior: torch.distributions.Distribution, value: Tensor) -> Tensor:
    """The log density of each number of `value`, where they are independent, and else their joint one."""
    while isinstance(prior, torch.distributions.Independent):
        prior = prior.base_dist
    return prior.log_prob(value)
