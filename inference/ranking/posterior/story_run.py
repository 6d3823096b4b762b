"""One run of a user's own story, with its latents at one draw of the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.choice_particles import choice_particles, share_wrong
from unbraid.inference.ranking.posterior.particles import particles_of
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.story.joint import JointModel, skip
from unbraid.inference.ranking.trust import integration, summaries
from unbraid.inference.ranking.trust.columns import with_columns
from unbraid.models import ChoiceTrust, Trust
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import N_OUTCOMES, SECOND_WON, TIE, contradicts, outcome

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
        """The votes as keywords of `JointModel.tell`."""
        tensors = self.votes.tensors(self.posterior.device)
        tensors.pop("vote_weight", None)
        tensors.pop("vote_probability", None)
        return tensors

    def sites(self, trust: Callable[..., None] | None = None) -> dict:
        """The sites of a run, by default with the story's own trust component."""
        with _Given(self), pyro.validation_enabled(False):
            return self.joint.tell(trust or self.joint.story.trust, self.votes.n_items, **self.batch)

    def item_sites(self) -> dict:
        """The sites of a run that stops short of the votes."""
        return self.sites(skip)

    def item_latents(self) -> dict[str, Tensor]:
        """The latents from which the story would make the items."""
        with _Given(self), pyro.validation_enabled(False):
            return self.joint.item_latents(self.votes.n_items, **self.batch)

    @cached_property
    def call(self) -> tuple[Tensor, Tensor | None]:
        """The margins and annotators that the story hands to its trust component."""
        heard: list[tuple] = []
        u = self.sites(lambda *arguments, **more: heard.append(arguments))["u"]["value"]
        if len(heard) == 1 and len(heard[0]) > 2 and len(heard[0][0]) == len(self.votes):
            return heard[0][0], heard[0][2]
        pairs = self.batch["pairs"]
        return u[pairs[:, 0]] - u[pairs[:, 1]], self.batch.get("annotator")

    @cached_property
    def judge(self) -> tuple[Trust, Tensor | None]:
        """The trust component and its annotators, with any columns that it names."""
        return with_columns(self.joint.trust, self.call[1], self.batch)

    @cached_property
    def shared(self) -> Latents:
        """The trust component's shared latents, in the shapes that its methods take."""
        sites = self.posterior.shared_sites
        return {name: self.draw[name].reshape(site["value"].shape) for name, site in sites.items()}

    @property
    def _sampled_for_each_vote(self) -> list[str]:
        return [name for name in self.draw if self.joint.levels.get(name) == "vote"]

    def log_chance(self, careful: bool = False) -> Tensor:
        """The log probability of each vote, with its own latents integrated out."""
        if self.joint.integrate:
            trust, annotator = self.judge
            shared = self.joint.trust.careful(self.shared) if careful else self.shared
            return integration.log_chance(trust, self.call[0][None], self.batch["vote"], annotator, shared)[0]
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
        """What this draw says about each vote: `p_wrong`, and what the trust component adds."""
        margin, annotator = self.call
        found = {"p_wrong": self._wrong()}
        if self.posterior.can_answer and self.posterior.shared_sites.keys() <= self.draw.keys():
            vote = self.batch["vote"]
            found |= summaries.columns_at_draw(self.joint.trust, margin, vote, annotator, self.shared)
        return found

    def _wrong(self) -> Tensor:
        """Whether each vote contradicts the true order. For a choice, the share of its pairs that do."""
        margin = self.call[0]
        vote = self.batch["vote"]
        if vote.dim() == 1:
            return contradicts(vote, margin).to(margin)
        return share_wrong(vote, margin[:, :, None] < margin[:, None, :])

    def own_latents(self) -> Latents:
        """One draw of each vote's own latents, such as `w`."""
        if not self.joint.integrate:
            own = self._sampled_for_each_vote
            sites = self.sites() if own else {}
            return {name: sites[name]["value"] for name in own}
        if not self.posterior.vote_sites:
            return {}
        margin = self.call[0]
        trust, annotator = self.judge
        sure = torch.ones_like(margin)[None]
        vote = self.batch["vote"]
        if isinstance(trust, ChoiceTrust):
            particles = choice_particles(trust, margin[None], vote, annotator, self.shared)
        else:
            particles = particles_of(trust, margin[None], sure, vote, annotator, self.shared, True)
        return {name: value[0] for name, value in particles.draw(1, jitter=True).items()}

    def explained_trust(self) -> Latents:
        """Each vote's trust score, where the component makes it from its columns and has no latent for it."""
        if not self.joint.integrate or self.judge[0] is self.joint.trust:
            return {}
        trust, rows = self.judge
        return {"s": summaries.trust_score(trust, self.call[0][None], rows, self.shared)[0]}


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
