"""What a posterior of the scores stores, whichever engine found it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.data.batches import to_device
from unbraid.guides import ROVAEGuide
from unbraid.inference.draws import reading
from unbraid.inference.ranking.features.score_features import ScoreFeatures
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.models import JointModel, Trust
from unbraid.models.rovae.parameters import Lifted
from unbraid.models.rovae.trust_base import Latents, as_trust

GAUSSIAN = ("weights_mean", "weights_root", "mean", "slope", "own_root")
_VOTES_AT_ONCE = 2048
_PANEL = 32  # annotators who stand in for an unknown one

UNANSWERABLE = (
    "The trust component cannot be asked for a vote's probability. It must observe the votes in a plate of "
    "the size margin.shape[-1], take margins with a leading axis, have no discrete latent outside that "
    "plate, and no continuous one whose prior reads the margin."
)

#: Draws for ArviZ: the group, the variable, its values with the draws first, and the name of its next axis.
Variable = tuple[str, str, Tensor, str | None]


@dataclass(frozen=True)
class PosteriorState:
    """A story, its data, and the numbers that an engine found.

    Attributes:
        engine: "ep", "nuts", "advi" or "svi".
        model: The story. But for "svi", `model(**batch())` is its joint density.
        data: All votes, as the story takes them.
        trained: Which of them the posterior is conditioned on.
        numbers: A Gaussian over the scores and the coefficients, as `ScoreGuide` takes it; the features "h";
            and each vote's "cavity", the mean and deviation of its winner's lead given all other votes.
            If the features have seen the votes, "out_of_fold" has the same from features that have not.
        draws: `(chains, draws, ...)` arrays by site, for every latent that the Gaussian lacks.
        features: How new items get their features, if items have any.
        encoder, encoded: The amortized guide, and its feature network's output for each fitted item.
        ties: Whether the story has ties.
        sided: Whether the story gets left and right, and not winner and loser.
        first_formats: Whether the fit was saved in format 1 or 2, whose answers are kept as they were.
    """

    engine: str
    model: nn.Module
    data: Observations
    trained: np.ndarray
    numbers: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]
    device: torch.device
    features: ScoreFeatures | None = None
    encoder: ROVAEGuide | None = None
    encoded: np.ndarray | None = None
    ties: bool = False
    sided: bool = False
    first_formats: bool = False

    @property
    def joint(self) -> JointModel | None:
        """The user's whole story, where the answers come from running it on each draw."""
        return self.model.story if isinstance(self.model, Lifted) else None  # type: ignore[return-value]

    @property
    def trust(self) -> Trust:
        """The trust component, with the parameters and the prior that were used."""
        return as_trust((self.joint or self.model).trust)  # type: ignore[arg-type]

    def reading(self, seed: int = 0) -> AbstractContextManager[None]:
        """A block in which the story runs repeatably and without gradients."""
        return reading(self.model, *filter(None, [self.encoder]), device=self.device, seed=seed)

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` on the story's device."""
        return to_device(array, self.device)

    # Draws

    @property
    def n_draws(self) -> int:
        """How many are stored."""
        return int(np.prod(next(iter(self.draws.values()), np.zeros((1, 1))).shape[:2]))

    def flat(self, name: str) -> np.ndarray:
        """A site's draws, one chain after the other."""
        return self.draws[name].reshape(self.n_draws, *self.draws[name].shape[2:])

    @cached_property
    def can_answer(self) -> bool:
        """Whether the trust component can be asked about votes on its own."""
        return self.trust.can_answer(*self.data.probe(self.device))

    @cached_property
    def trust_sites(self) -> tuple[dict, dict]:
        """The trust component's shared sites, and those of each vote."""
        with self.reading():
            return self.trust.latent_sites(*self.data.probe(self.device))

    def shared_draws(self, numbers: np.ndarray) -> Latents:
        """These draws of the trust component's shared latents, in the shapes that its methods take."""
        return {
            name: self.tensor(self.flat(name)[numbers % self.n_draws]).reshape(-1, *site["value"].shape[1:])
            for name, site in self.trust_sites[0].items()
            if name in self.draws
        }

    @cached_property
    def shared(self) -> Latents:
        """The posterior means of the shared latents."""
        found = self.shared_draws(np.arange(self.n_draws))
        return {name: value.mean(0, keepdim=True) for name, value in found.items()}

    # Scores

    @cached_property
    def raw(self) -> Scores:
        """The fitted items' `u`, with the doubt about its level and scale."""
        if "u" in self.draws:
            return Scores.of_draws(self.flat("u"))
        mean = self.numbers["mean"].astype(float)
        root = self.numbers["own_root"]
        loadings = self.numbers["slope"] @ self.numbers["weights_root"]
        items = np.arange(len(mean))
        if root.ndim == 2:
            return Scores(mean, loadings, np.zeros(len(mean)), items, root=np.pad(root, ((0, 1), (0, 0))))
        return Scores(mean, loadings, root.astype(float), items)

    def identified(self, scores: Scores) -> Scores:
        """Raw scores as they are shown: without the doubt about the level and scale that all items share."""
        if self.first_formats or self.engine == "svi":
            return scores
        return scores.without_level(self.raw, rescale=self.trust.has_scale())

    @cached_property
    def fitted(self) -> Scores:
        """The scores of the items of `fit`, as they are shown."""
        return self.identified(self.raw)

    def coefficients(self, name: str) -> Scores | None:
        """The "weights" of the features or each "effect" of a covariate, on the same noise as `raw`."""
        if "u" in self.draws:
            return Scores.of_draws(self.flat(name)) if name in self.draws else None
        first = self.numbers["h"].shape[1]
        rows = slice(first) if name == "weights" else slice(first, None)
        mean = self.numbers["weights_mean"][rows].astype(float)
        if not len(mean):
            return None
        return Scores(mean, self.numbers["weights_root"][rows], np.zeros(len(mean)), np.full(len(mean), -1))

    def margins(self, scores: Scores, votes: Observations) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of the first item's lead in each vote, with what its covariates add."""
        return scores.margins(votes.pairs, votes.per_vote.get("vote_covariates"), self.coefficients("effect"))

    # Votes

    @cached_property
    def panel(self) -> np.ndarray:
        """Rows of fitted votes whose annotators stand in for an unknown one, by their share of the votes."""
        middles = ((np.arange(_PANEL) + 0.5) * len(self.data) / _PANEL).astype(int)
        if self.data.annotator is None:
            return middles
        order = self.data.annotator
        if "reliability" in self.draws and not self.first_formats:  # from the least reliable to the most
            reliability = self.flat("reliability").mean(0).ravel()
            order = reliability[order] if len(reliability) > order.max() else order
        return np.argsort(order, kind="stable")[middles]

    @cached_property
    def tie_counts(self) -> tuple[int, int]:
        """How many votes were ties, and how many not. A story without ties has them come at random."""
        distinct = self.data.pairs[:, 0] != self.data.pairs[:, 1]
        return int((self.data.tie & distinct).sum()), int((self.trained & ~self.data.tie).sum())

    @property
    def tie_rate(self) -> float:
        """The share of ties."""
        ties, others = self.tie_counts
        return 0.0 if self.data.choices else (ties or 0.5 * self.data.tie.any()) / max(ties + others, 1)

    def as_asked(self, votes: Observations, code: int) -> Observations:
        """`votes` with the outcome `code`. A story that is told the winner first gets a loss turned round."""
        asked = votes.with_columns(vote=np.full(len(votes), code, np.float32))
        if self.sided or code % 3:
            return asked
        turned = asked.turned()
        covariates = turned.per_vote.get("vote_covariates")
        return turned if covariates is None else turned.with_columns(vote_covariates=-covariates)

    @property
    def codes(self) -> list[int]:
        """The values of `vote` that the story has."""
        return [code for code in range(3 * self.trust.n_grades) if code % 3 < 2 or (code == 2 and self.ties)]


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """`rows`, a few thousand at a time."""
    return (rows[start : start + _VOTES_AT_ONCE] for start in range(0, len(rows), _VOTES_AT_ONCE))
