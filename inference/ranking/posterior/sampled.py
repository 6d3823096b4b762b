"""A posterior that is known by its draws. Its answers run the user's own story once for each draw."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from scipy import special
from torch import Tensor

from unbraid.inference.draws import stacked
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.parameters import Lifted
from unbraid.inference.ranking.posterior.posterior import Arrays, Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.story_run import REPEATS, StoryRun
from unbraid.inference.ranking.story.joint import JointModel, skip
from unbraid.inference.ranking.trust import summaries
from unbraid.inference.types import Batch
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import FIRST_WON

_LEVELS = 48  # at which a new item's score is weighed against its prior


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SampledPosterior(Posterior):
    """The chains of NUTS, for any story.

    Attributes:
        model: The story, with its parameters as latents.
        blended: Whether `h` has seen the votes.
    """

    engine = "nuts"
    saved = ("blended",)

    model: Lifted
    blended: bool = False

    # The story

    @property
    def joint(self) -> JointModel:
        """The user's whole story."""
        return self.model.story  # type: ignore[return-value]

    @property
    def story(self) -> JointModel:
        return self.joint

    @property
    def can_predict(self) -> bool:
        return True

    @property
    def memorised(self) -> bool:
        return bool(self.blended)

    def batch(self) -> Batch:
        votes = self.data.take(self.trained)
        return {"score_features": self.tensor(self.h), "annotator": None} | votes.tensors(self.device)

    @property
    def guide(self) -> Callable[..., object]:
        """A Pyro guide that gives every latent its value in one random draw."""
        run_at = self.run_on_fitted(np.flatnonzero(self.trained))

        def guide(**batch: Tensor | None) -> None:
            draw = self._random_draw()
            with poutine.block(), torch.no_grad(), self.model.at(draw):
                values = draw | dict(run_at(draw).own_latents())
            for name, value in values.items():
                if name in self.joint.latents or name in self.model.sites.values():
                    pyro.sample(name, dist.Delta(value, event_dim=value.dim()))

        return guide

    # Runs of the story

    @contextmanager
    def reading(self, seed: int = 0) -> Iterator[None]:
        """A block in which the story runs repeatably. However it ends, the parameters are as before."""
        with super().reading(seed), self.model.at(self._mean_parameters):
            yield

    @cached_property
    def _mean_parameters(self) -> dict[str, Tensor]:
        return {
            site: self.tensor(self.draws[site].mean((0, 1))[None])[0] for site in self.model.sites.values()
        }

    def _draw(self, number: int) -> dict[str, Tensor]:
        return {name: self.tensor(self.flat(name)[[number]])[0] for name in self.draws}

    def _random_draw(self) -> dict[str, Tensor]:
        return self._draw(int(torch.randint(self.n_draws, (1,), device="cpu")))

    def _thinned(self, numbers_per_draw: int) -> np.ndarray:
        """Which draws to use for an answer: up to 400, and fewer where each is dear."""
        count = min(int(np.clip(2e7 / max(numbers_per_draw, 1), 40, 400)), self.n_draws)
        return np.linspace(0, self.n_draws, count, endpoint=False).astype(int)

    def _each_draw(self, numbers: np.ndarray) -> Iterator[dict[str, Tensor]]:
        """The latents of each of these draws. The story gets its parameters, so use it while `reading`."""
        for number in numbers:
            draw = self._draw(number)
            self.model.assign(draw)
            yield draw

    def run_on_fitted(self, rows: np.ndarray) -> Callable[[dict[str, Tensor]], StoryRun]:
        """What runs the story on the fitted votes `rows` at a draw. A tie that it lacks is told as a win."""
        votes = self.data.take(rows)
        if not self.ties and not votes.choices:
            votes = votes.with_columns(vote=np.where(votes.tie, np.float32(FIRST_WON), votes.vote))
        positions = np.where(self.trained, np.cumsum(self.trained) - 1, -1)[rows]
        return partial(StoryRun, self, self.joint, votes, positions=positions)

    def runs(self, rows: np.ndarray, numbers: np.ndarray | None = None) -> Iterator[StoryRun]:
        """The story on the fitted votes `rows`, for each draw. Use it while `reading`."""
        if numbers is None:
            numbers = self._thinned(self.data.vote[rows].size)
        return map(self.run_on_fitted(rows), self._each_draw(numbers))

    def _runs_on_new_votes(
        self, scores: Scores, votes: Observations, numbers: np.ndarray
    ) -> Iterator[StoryRun]:
        """The story on new votes among the items `scores`.

        What is not known is borrowed, from another source in each draw: an annotator and a vote's columns
        from a fitted vote, and all that a new item has beside its score from a fitted item.
        """
        random = np.random.default_rng(0)
        n = self.data.n_items
        new = np.flatnonzero(scores.item < 0)
        place = scores.item.copy()
        place[new] = n + np.arange(len(new))
        u = self.tensor(scores.take(new).draws(numbers, random))
        for turn, draw in enumerate(self._each_draw(numbers)):
            source = self.data.take(self.panel[[turn % len(self.panel)]].repeat(len(votes))).per_vote
            columns = {name: column for name, column in source.items() if name not in STOCK_COLUMNS}
            columns |= votes.per_vote | {"pairs": place[votes.pairs]}
            if "annotator" in source:
                known = columns.get("annotator", -1)
                columns["annotator"] = np.where(known < 0, source["annotator"], known)
            items = np.concatenate([np.arange(n), random.integers(n, size=len(new))])
            per_item = {name: column[items] for name, column in self.data.per_item.items()}
            for name in votes.per_item:
                per_item[name][n:] = votes.per_item[name][new]
            for name in draw:
                if self.joint.levels.get(name) == "item":
                    draw[name] = draw[name][self.tensor(items)]
            draw["u"][n:] = u[turn]
            yield StoryRun(self, self.joint, Observations(columns, len(items), per_item), draw)

    def _run_on_new_items(self, draw: dict[str, Tensor], donors: np.ndarray, columns: Arrays) -> StoryRun:
        """The story on new items, which borrow what `columns` lacks from the fitted items `donors`."""
        per_item = {name: column[donors] for name, column in self.data.per_item.items()} | columns
        one_vote = self.data.as_pairs().take(slice(1))
        positions = {
            name: 0 * column for name, column in one_vote.per_vote.items() if column.dtype.kind == "i"
        }
        one_vote = one_vote.with_columns(**positions)  # also those of teammates must lie among the new items
        known = {name: value for name, value in draw.items() if self.joint.levels.get(name) != "item"}
        return StoryRun(self, self.joint, Observations(one_vote.per_vote, len(donors), per_item), known)

    # Scores

    @cached_property
    def raw(self) -> Scores:
        return Scores.of_draws(self.flat("u"))

    def coefficients(self, name: str) -> Scores | None:
        return Scores.of_draws(self.flat(name)) if name in self.draws else None

    @cached_property
    def anchored(self) -> bool:
        """Whether the story knows some item's score, which settles the level and the scale of all."""
        return bool((np.ptp(self.flat("u"), axis=0) == 0).any())

    def identified(self, scores: Scores) -> Scores:
        return scores if self.anchored else super().identified(scores)

    def effects(self) -> Scores | None:
        rescaled = self.trust.has_scale() and len(self.raw) > 2 and not self.anchored
        if "effect" not in self.draws or not rescaled:
            return self.coefficients("effect")
        spread = self.flat("u").std(1, keepdims=True)
        return Scores.of_draws(self.flat("effect") * spread.mean() / spread)

    def new_scores(self, h: np.ndarray, further: np.ndarray, columns: Arrays) -> Scores:
        """The scores of new items, whose features `h` meet the story's own prior."""
        random = np.random.default_rng(0)
        z = self.tensor(special.ndtri((np.arange(_LEVELS)[:, None] + 0.5) / _LEVELS))
        own_latents = [name for name in self.joint.latents if self.joint.levels.get(name) == "item"]
        repeats = REPEATS if set(own_latents) - {"u"} else 1  # the prior of u may depend on the others
        means = []
        variances = []
        with self.reading():
            for draw in self._each_draw(np.arange(self.n_draws)):
                donors = random.integers(self.data.n_items, size=1).repeat(len(h))
                run = self._run_on_new_items(draw, donors, columns)
                width = (self.joint.prior.shares()[2] + self.tensor(further)).sqrt().clamp(max=1)
                t = self.tensor(h) @ draw["weights"] + width * z
                u = draw["u"].mean() + draw["u"].std(correction=0) * t
                sites = [run.sites(trust=skip)["u"] for _ in range(repeats)]
                if repeats > 1 and columns.keys() == self.data.per_item.keys():
                    told = torch.stack([site["value"] for site in sites])
                    u = torch.where((told == told[0]).all(0), told[0], u)  # the story knows these scores
                log_weights = [_log_prior_ratio(site, u, t) for site in sites]
                weight = torch.stack(log_weights).logsumexp(0).softmax(0)
                means.append((weight * u).sum(0))
                variances.append((weight * (u - means[-1]) ** 2).sum(0))
        own = torch.stack(variances).mean(0).sqrt().cpu().numpy().astype(float)
        return replace(Scores.of_draws(torch.stack(means).cpu().numpy()), own=own, item=np.full(len(h), -1))

    def prior_latents(self, given: dict[str, Tensor], d: Tensor) -> dict[str, Tensor]:
        """Latents for new items in the domains `d`, from the story's prior at one draw, with some `given`."""
        donors = torch.randint(self.data.n_items, d.shape, device="cpu").numpy()
        columns = {"d": d.cpu().numpy()} if "d" in self.data.per_item else {}
        draw = self._random_draw()
        found: dict[str, Tensor] = {}
        with self.model.at(draw):
            self._run_on_new_items(draw, donors, columns).sites(
                trust=skip, observe=lambda z, x: found.update(z)
            )
        return found | given

    # New votes

    def chances(self, scores: Scores, votes: Observations, careful: bool = False) -> np.ndarray:
        numbers = self._thinned(3 * len(votes) + self.data.n_items)
        with self.reading():
            total = sum(run.code_chances(careful) for run in self._runs_on_new_votes(scores, votes, numbers))
        return torch.as_tensor(total).cpu().numpy().astype(float) / len(numbers)

    def log_likelihood(self, scores: Scores, votes: Observations, graded: bool) -> np.ndarray:
        if not votes.choices:
            return super().log_likelihood(scores, votes, graded)
        numbers = self._thinned(votes.vote.size + self.data.n_items)
        with self.reading():
            each = torch.stack([run.log_chance() for run in self._runs_on_new_votes(scores, votes, numbers)])
        return each.logsumexp(0).cpu().numpy().astype(float) - np.log(len(each))

    # Fitted votes

    def with_tie_rate(self, rows: np.ndarray, log_chance: np.ndarray, rate: float) -> np.ndarray:
        """The log probabilities of the votes `rows`, where a story without ties has them come at `rate`."""
        if self.ties or not self.tie_rate:
            return log_chance
        return np.where(self.data.tie[rows], np.log(rate), log_chance + np.log1p(-rate))

    def leave_one_out(self) -> np.ndarray:
        """The log probability of each fitted vote given the others, by truncated importance sampling."""
        rows = np.flatnonzero(self.data.pairs[:, 0] != self.data.pairs[:, 1])
        with self.reading():
            each = torch.stack([run.log_chance() for run in self.runs(rows)]).cpu().numpy()
        ratios = -each * (self.trained * self.data.per_vote.get("vote_weight", 1))[rows]
        ratios = np.minimum(ratios, special.logsumexp(ratios, 0) - np.log(len(each)) / 2)
        log_chance = special.logsumexp(ratios + each, 0) - special.logsumexp(ratios, 0)
        found = np.full(len(self.data), np.nan)
        found[rows] = self.with_tie_rate(rows, log_chance, self.tie_rate)
        return found

    def cavities(self) -> np.ndarray:
        """The mean and deviation of each winner's lead, with the vote's own likelihood weighted out again."""
        with self.reading():
            each = [
                torch.stack([run.call[0], run.log_chance()]) for run in self.runs(np.arange(len(self.data)))
            ]
        margin, log_chance = torch.stack(each, 1)
        weight = (-log_chance.clamp(min=-5) * self.tensor(self.trained)).softmax(0)
        mean = (weight * margin).sum(0)
        std = (weight * (margin - mean) ** 2).sum(0).sqrt().clamp(min=1e-6)
        return np.stack([self.data.sign * mean.cpu().numpy(), std.cpu().numpy()])

    def trust_columns(self, rows: np.ndarray) -> pd.DataFrame:
        if not len(rows):
            return pd.DataFrame({"p_wrong": np.zeros(0)})
        untrained = self.tensor(~self.trained[rows])
        log_weights, at_draws, own = [], [], []
        with self.reading():
            for run in self.runs(rows):
                at_draws.append(run.columns())
                own.append(run.own_latents() or run.explained_trust())
                if untrained.any():  # a vote that the posterior has not seen yet reweights the draws
                    log_weights.append(run.log_chance() * untrained)
        weight = torch.stack(log_weights).softmax(0) if log_weights else 1 / len(own)
        weighted = {name: weight * values for name, values in stacked(at_draws).items()}
        columns = {name: values.sum(0) for name, values in weighted.items()}
        with self.reading():
            columns |= self._own_columns(stacked(own), weighted["p_wrong"], run)
        return pd.DataFrame({name: value.cpu().numpy() for name, value in columns.items()}, rows, dtype=float)

    def _own_columns(self, latents: Latents, wrong: Tensor, run: StoryRun) -> dict[str, Tensor]:
        """Summaries of the draws of each vote's `latents`: the trust component's, if they are all its own."""
        if latents and self.can_answer and latents.keys() == self.vote_sites.keys():
            return summaries.columns(run.bound.at(self.shared), latents, (latents, wrong))
        columns: dict[str, Tensor] = {}
        for name, values in latents.items():
            if values.dim() == 2:
                columns |= summaries.interval(name, values)
        return columns


def _log_prior_ratio(site: dict, u: Tensor, t: Tensor) -> Tensor:
    """The story's prior of the scores `u`, over the standard one that their standard form `t` already has."""
    if site["is_observed"]:  # computed scores have no density to ask for
        return torch.zeros_like(t)
    with pyro.validation_enabled(False):
        inside = site["fn"].support.check(u)
        log_prior = site["fn"].log_prob(torch.where(inside, u, site["value"]))
    return torch.where(inside, log_prior + t**2 / 2, -1e30)
