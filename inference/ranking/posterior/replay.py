"""Running the user's own story on one draw of its posterior."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.posterior.particles import Particles
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.state import PosteriorState
from unbraid.models import JointModel
from unbraid.models.rovae.parameters import Lifted
from unbraid.models.rovae.trust_base import Latents

_REPEATS = 8  # of a vote's own latents, where the story cannot integrate them out


def spread_over(state: PosteriorState, numbers_per_draw: int) -> np.ndarray:
    """Which draws to use for an answer: up to 400, and fewer where each is dear."""
    count = min(int(np.clip(2e7 / max(numbers_per_draw, 1), 40, 400)), state.n_draws)
    return np.linspace(0, state.n_draws, count, endpoint=False).astype(int)


def each_draw(state: PosteriorState, numbers: np.ndarray) -> Iterator[dict[str, Tensor]]:
    """The latents of each of these draws, while the story has that draw's parameters."""
    assert isinstance(state.model, Lifted)
    for number in numbers:
        draw = {name: state.tensor(np.array(state.flat(name)[number])[None])[0] for name in state.draws}
        with state.model.at(draw):
            yield draw


@dataclass
class Telling:
    """One run of the story on some votes, with its latents at `draw`. It draws those that `draw` lacks.

    `positions` says where each vote stands among the trained ones, or is -1. With None, all are new.
    """

    state: PosteriorState
    votes: Observations
    draw: dict[str, Tensor]
    positions: np.ndarray | None = None

    @property
    def joint(self) -> JointModel:
        """The story."""
        assert self.state.joint is not None
        return self.state.joint

    @cached_property
    def batch(self) -> dict[str, Tensor]:
        """The votes as keywords of `JointModel.tell`."""
        tensors = self.votes.tensors(self.state.device)
        return {
            name: value for name, value in tensors.items() if name not in ("vote_weight", "vote_probability")
        }

    def sites(self, trust: object = None) -> dict:
        """The sites of a run, by default with the story's own trust component."""
        with _Given(self), pyro.validation_enabled(False):
            return self.joint.tell(trust or self.joint.story.trust, self.votes.n_items, **self.batch)  # type: ignore[arg-type]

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
    def shared(self) -> Latents:
        """The trust component's shared latents, in the shapes that its methods take."""
        sites = self.state.trust_sites[0]
        return {name: self.draw[name].reshape(site["value"].shape) for name, site in sites.items()}

    def log_chance(self, careful: bool = False) -> Tensor:
        """The log probability of each vote, with its own latents integrated out."""
        trust = self.state.trust
        if self.joint.integrate:
            margin, annotator = self.call
            shared = trust.careful(self.shared) if careful else self.shared
            return trust.log_chance(margin[None], self.batch["vote"], annotator, shared)[0]
        fresh = Telling(self.state, self.votes, self.draw)
        own = any(self.joint.levels.get(name) == "vote" for name in self.draw)
        each = torch.stack([fresh.log_chance_of_run() for _ in range(_REPEATS if own else 1)])
        return each.logsumexp(0) - np.log(len(each))

    def log_chance_of_run(self) -> Tensor:
        """The same from the story's own sites, with enumerated latents summed out and the others drawn."""
        with poutine.enum(first_available_dim=-2):
            sites = {
                name: site for name, site in self.sites().items() if self.joint.levels.get(name) == "vote"
            }
        observed = ["vote"] if "vote" in sites else [name for name in sites if sites[name]["is_observed"]]
        terms = [
            site for name, site in sites.items() if name in observed or "_enumerate_dim" in site["infer"]
        ]
        joint = sum(_unmasked(site["fn"]).log_prob(site["value"]) for site in terms)
        return (
            (joint + self.state.tensor(np.zeros(len(self.votes)))).reshape(-1, len(self.votes)).logsumexp(0)
        )

    def wrong(self) -> Tensor:
        """Whether each vote contradicts the true order. For a choice, the share of its pairs that do."""
        margin = self.call[0]
        vote = self.batch["vote"]
        if vote.dim() == 1:
            return ((margin < 0) == (vote % 3 == 1)).to(margin)
        above = (vote[:, :, None] < vote[:, None, :]) & (vote[:, :, None] >= 0)
        return (above & (margin[:, :, None] < margin[:, None, :])).sum((1, 2)) / above.sum((1, 2)).clamp(
            min=1
        )

    def own_latents(self) -> Latents:
        """One draw of each vote's own latents, such as `w`."""
        if not self.joint.integrate:
            own = [name for name in self.draw if self.joint.levels.get(name) == "vote"]
            sites = self.sites() if own else {}
            return {name: sites[name]["value"] for name in own}
        if not self.state.trust_sites[1]:
            return {}
        margin, annotator = self.call
        sure = torch.ones_like(margin)[None]
        found = Particles.given(
            self.state.trust, margin[None], sure, self.batch["vote"], annotator, self.shared, True
        )
        return {name: value[0] for name, value in found.draw(1, jitter=True).items()}


def _unmasked(distribution: dist.TorchDistribution) -> dist.TorchDistribution:
    return distribution.base_dist if isinstance(distribution, dist.MaskedDistribution) else distribution


class _Given(poutine.messenger.Messenger):
    """A handler that gives the sites of a `Telling` their values."""

    def __init__(self, telling: Telling) -> None:
        super().__init__()
        self.telling = telling

    def _pyro_sample(self, msg: dict) -> None:
        telling = self.telling
        value = telling.draw.get(msg["name"])
        if value is None or msg["is_observed"] or msg["value"] is not None:
            return
        if telling.joint.levels.get(msg["name"]) != "vote":
            msg["value"] = value
        elif telling.positions is not None:
            known = telling.state.tensor(telling.positions >= 0)
            drawn = msg["fn"].sample()
            drawn[known] = value[telling.state.tensor(telling.positions)[known]]
            msg["value"] = drawn


def of_fitted(state: PosteriorState, rows: np.ndarray, numbers: np.ndarray) -> Iterator[Telling]:
    """The story told on the fitted votes `rows`, for each draw. A tie that it lacks is told as a win."""
    votes = state.data.take(rows)
    if not state.ties and not votes.choices:
        votes = votes.with_columns(vote=np.where(votes.tie, np.float32(1), votes.vote))
    positions = np.where(state.trained, np.cumsum(state.trained) - 1, -1)[rows]
    return (Telling(state, votes, draw, positions) for draw in each_draw(state, numbers))


def of_new(
    state: PosteriorState, scores: Scores, votes: Observations, numbers: np.ndarray
) -> Iterator[Telling]:
    """The story told on new votes among the items `scores`.

    What is not known is borrowed, from another source in each draw: an annotator and a vote's columns from
    a fitted vote, and all that a new item has beside its score from a fitted item.
    """
    assert state.joint is not None
    random = np.random.default_rng(0)
    n = state.data.n_items
    new = np.flatnonzero(scores.item < 0)
    place = scores.item.copy()
    place[new] = n + np.arange(len(new))
    u = state.tensor(scores.take(new).draws(numbers, random))
    for turn, draw in enumerate(each_draw(state, numbers)):
        source = state.data.take(state.panel[[turn % len(state.panel)]].repeat(len(votes))).per_vote
        columns = {name: column for name, column in source.items() if name not in STOCK_COLUMNS}
        columns |= votes.per_vote | {"pairs": place[votes.pairs]}
        if "annotator" in source:
            known = columns.get("annotator", -1)
            columns["annotator"] = np.where(known < 0, source["annotator"], known)
        items = np.concatenate([np.arange(n), random.integers(n, size=len(new))])
        per_item = {name: column[items] for name, column in state.data.per_item.items()}
        for name in votes.per_item:
            per_item[name][n:] = votes.per_item[name][new]
        draw |= {k: v[state.tensor(items)] for k, v in draw.items() if state.joint.levels.get(k) == "item"}
        draw["u"][n:] = u[turn]
        yield Telling(state, Observations(columns, len(items), per_item), draw)
