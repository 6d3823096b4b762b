"""One run of a user's own story, with its latents at one draw of the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.particles import Particles
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.story.joint import JointModel, batch_of
from unbraid.inference.ranking.trust import integration, summaries
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models import ChoiceTrust
from unbraid.models.rovae.scores import stock_margin
from unbraid.models.rovae.trust_component import FunctionTrust, Latents
from unbraid.models.rovae.vote_codes import N_OUTCOMES, SECOND_WON, TIE, contradicts, outcome
from unbraid.models.rovae.vote_columns import columns_for

REPEATS = 8  # runs over which the latents of a new vote or item are averaged, where there is no formula


@dataclass(frozen=True)
class StoryRun:
    """The story `joint` on some votes, with its latents at `draw`. It draws those that `draw` lacks.

    `positions` says where each vote stands among the trained ones, or is -1. With None, all are new.
    """

    posterior: Posterior
    joint: JointModel
    votes: Observations
    draw: dict[str, Tensor]
    positions: np.ndarray | None = None

    @cached_property
    def batch(self) -> dict[str, Tensor]:
        """The votes as keywords of the story."""
        return batch_of(self.votes, self.posterior.device)

    def sites(self, **parts: Callable[..., None]) -> dict:
        """The sites of a run, with any `parts` in the place of the story's own."""
        with _Given(self), pyro.validation_enabled(False):
            return self.joint.run(self.batch, **parts).sites

    @cached_property
    def call(self) -> tuple[Tensor, Tensor | None]:
        """The margins and annotators that the story hands to its trust component."""
        heard = []

        def listen(margin: Tensor, vote: Any = None, annotator: Any = None, *rest: Any, **more: Any) -> None:
            heard.append((margin, annotator))

        u = self.sites(trust=listen)["u"]["value"]
        if len(heard) == 1 and len(heard[0][0]) == len(self.votes):
            return heard[0]
        return stock_margin(u, self.batch["pairs"], self.batch["vote"]), self.batch.get("annotator")

    @cached_property
    def bound(self) -> BoundTrust:
        """The trust component as the story calls it, with its shared latents at the draw."""
        trust = self.joint.trust
        shared = self.posterior.shared_among(self.draw)
        return BoundTrust(trust, self.batch["vote"], self.call[1], shared, columns_for(trust, self.batch))

    @property
    def _sampled_for_each_vote(self) -> list[str]:
        return [name for name in self.draw if self.joint.levels.get(name) == "vote"]

    def log_chance(self, careful: bool = False) -> Tensor:
        """The log probability of each vote, with its own latents integrated out."""
        if self.joint.integrate:
            bound = self.bound
            if careful:
                bound = replace(bound, given=bound.trust.careful(bound.given))
            return integration.log_chance(bound, self.call[0][None])[0]
        fresh = replace(self, positions=None)
        repeats = REPEATS if self._sampled_for_each_vote else 1
        each = torch.stack([fresh._log_chance_of_sites() for _ in range(repeats)])
        return each.logsumexp(0) - np.log(repeats)

    def _log_chance_of_sites(self) -> Tensor:
        """The same from the story's own sites, with enumerated latents summed out and the others drawn."""
        with poutine.enum(first_available_dim=-2):
            sites = self.sites()
        sites = {name: site for name, site in sites.items() if self.joint.levels.get(name) == "vote"}
        observed = ["vote"] if "vote" in sites else [name for name in sites if sites[name]["is_observed"]]
        total = self.posterior.tensor(np.zeros(len(self.votes)))
        for name, site in sites.items():
            if name in observed or "_enumerate_dim" in site["infer"]:
                total = total + _unmasked(site["fn"]).log_prob(site["value"])
        return total.reshape(-1, len(self.votes)).logsumexp(0)

    def code_chances(self, careful: bool = False) -> Tensor:
        """`(votes, codes)` probabilities of each value of `vote`, from one run on copies of the votes."""
        posterior = self.posterior
        asked = [self._with_outcome(code).per_vote for code in posterior.codes]
        columns = {name: np.concatenate([each[name] for each in asked]) for name in asked[0]}
        copies = replace(self, votes=self.votes.with_columns(**columns), positions=None)
        log_chance = copies.log_chance(careful).view(len(asked), -1)
        found = log_chance.new_zeros(len(self.votes), N_OUTCOMES * posterior.trust.n_grades)
        found[:, posterior.codes] = log_chance.softmax(0).T
        if not posterior.ties:
            found *= 1 - posterior.tie_rate
            found[:, TIE] = posterior.tie_rate
        return found

    def _with_outcome(self, code: int) -> Observations:
        """The votes, all with this outcome. A story that is told the winner first gets a loss turned."""
        votes = self.votes.with_columns(vote=np.full(len(self.votes), code, np.float32))
        if self.posterior.sided or outcome(code) != SECOND_WON:
            return votes
        if "vote_covariates" in votes.per_vote:
            votes = votes.with_columns(vote_covariates=-votes.per_vote["vote_covariates"])
        return votes.turned()

    def columns(self) -> dict[str, Tensor]:
        """What this draw says about each vote: whether it is wrong, and whether a choice was a guess."""
        margin = self.call[0]
        vote = self.batch["vote"]
        if not self.votes.choices:
            return {"p_wrong": contradicts(vote, margin).to(margin)}
        found = {"p_wrong": summaries.share_wrong(vote, margin[:, :, None] < margin[:, None, :])}
        trust = self.joint.trust
        if isinstance(trust, ChoiceTrust) and trust.prior_w is None and self.bound.given:
            found["p_ignored"] = summaries.chance_of_guess(self.bound, margin[None])[0]
        return found

    def own_latents(self) -> Latents:
        """One draw of each vote's own latents, such as `w`."""
        if not self.joint.integrate:
            own = self._sampled_for_each_vote
            sites = self.sites() if own else {}
            return {name: sites[name]["value"] for name in own}
        if not self.posterior.vote_sites:
            return {}
        particles = Particles.of(self.bound, self.call[0][None], jitter=True)
        return {name: value[0] for name, value in particles.draw(1, jitter=True).items()}

    def explained_trust(self) -> Latents:
        """Each vote's `s`, where the component is a function or reads columns, and has no latent for it."""
        if self.joint.integrate and (self.bound.columns or isinstance(self.bound.trust, FunctionTrust)):
            return {"s": summaries.trust_score(self.bound, 1)[0]}
        return {}


def _unmasked(distribution: dist.TorchDistribution) -> dist.TorchDistribution:
    return distribution.base_dist if isinstance(distribution, dist.MaskedDistribution) else distribution


class _Given(poutine.messenger.Messenger):
    """A handler that gives the sites of a `StoryRun` their values."""

    def __init__(self, run: StoryRun) -> None:
        super().__init__()
        self.run = run

    def _pyro_sample(self, msg: dict) -> None:
        run = self.run
        value = run.draw.get(msg["name"])
        computed_scores = msg["name"] == "u" and msg["infer"].get("_deterministic")
        if value is None or (msg["value"] is not None and not computed_scores):
            return
        if run.joint.levels.get(msg["name"]) != "vote":
            msg["value"] = value
        elif run.positions is not None:
            positions = run.posterior.tensor(run.positions)
            known = positions >= 0
            drawn = msg["fn"].sample()
            drawn[known] = value[positions[known]]
            msg["value"] = drawn
