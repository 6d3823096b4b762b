"""Who answers, and how well: the part of the trust story that pairs, grades and choices share."""

from collections.abc import Sequence

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.priors import CrowdPrior, FactorPrior, Slab
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote


class AnnotatorTrust(Trust):
    """Each answer has the paper's `w`, with a spike at zero and a slab around its annotator's mean.

    An annotator of `reliability` r looks at the items with probability |2r - 1|, and otherwise guesses. Below
    1/2 the scale is reversed. One who looks has w = w_factor * w_raw, in units of the crowd's usual `w`.

    The `loyal` annotators keep picking one item that most others pass over. One item's votes cannot tell
    such a taste from a reversed scale, so they are not judged: they always look.

    A prior that is None switches its part off.
    """

    #: The sites of which each annotator has one. Each has the part `prior_NAME`.
    annotator_sites: tuple[str, ...] = ("reliability", "w_factor")
    loyal: Tensor

    def __init__(self, n_annotators: int = 1, n_votes: int = 0) -> None:
        super().__init__()
        self.n_annotators = n_annotators
        self.n_votes = n_votes
        self.prior_reliability: Prior | None = None
        self.prior_w_factor: Prior | None = None
        self.prior_w: Prior | None = None
        self.register_buffer("loyal", torch.zeros(0, dtype=torch.long), persistent=False)

    def annotator_priors(self) -> dict[str, Prior]:
        """The priors that are switched on, by site."""
        priors = {name: getattr(self, f"prior_{name}") for name in self.annotator_sites}
        return {name: prior for name, prior in priors.items() if prior is not None}

    def sample_annotators(self, like: Tensor, alpha: float) -> Latents:
        """Each annotator's latents. All `n_votes` share them, so a batch as long as `like` pays its part."""
        priors = self.annotator_priors()
        if not priors:
            return {}
        share = like.shape[-1] / self.n_votes if self.n_votes else 1.0
        with (
            pyro.plate("annotators", self.n_annotators, device=like.device),
            poutine.scale(scale=alpha * share),
        ):
            return {name: pyro.sample(name, prior()) for name, prior in priors.items()}

    def sample_w(self, annotator: Tensor | None, shared: Latents) -> Tensor | float:
        """Each answer's `w`, if its annotator looks. Call it in the plate of the votes."""
        if self.prior_w is None:
            return 1.0
        if self.prior_reliability is None:
            return pyro.sample("w", self.prior_w())
        return self.w_factor(annotator, shared) * pyro.sample("w_raw", self.prior_w())

    def lean(self, annotator: Tensor | None, shared: Latents) -> Tensor:
        """The chance that each answer's annotator looks, with a minus sign for a reversed scale."""
        reliability = shared["reliability"]
        if len(self.loyal):
            reliability = torch.where(self.is_loyal(), 1.0, reliability)
        return 2 * per_vote(annotator, reliability) - 1

    def w_factor(self, annotator: Tensor | None, shared: Latents) -> Tensor | float:
        """The mean of each answer's slab, as a multiple of the crowd's."""
        if "w_factor" not in shared:
            return 1.0
        return per_vote(annotator, shared["w_factor"])

    def heed(self, loyal: Sequence[int]) -> None:
        """Name the loyal annotators. All then share one mean `w`, since a low one would silence them too."""
        self.loyal = self.loyal.new_tensor(loyal)
        if loyal:
            self.prior_w_factor = None

    def is_loyal(self) -> Tensor:
        """For each annotator, whether they are among the `loyal`."""
        return torch.isin(torch.arange(self.n_annotators, device=self.loyal.device), self.loyal)

    def sharpness(self) -> Tensor | float:
        """The crowd's usual trust score `s`."""
        return 1.0

    def slab_points(self) -> tuple[float, ...]:
        """Equally likely values of `w_raw` that stand for its prior in an integral. Empty if none can."""
        if self.prior_w is None:
            return (1.0,)
        return self.prior_w.points if isinstance(self.prior_w, Slab) else ()

    def pool(self, learn_reliability: bool) -> None:
        """Learn the annotators' priors from the crowd, so that one with few votes looks like the others."""
        if learn_reliability and self.prior_reliability is not None:
            self.prior_reliability = CrowdPrior()
        if isinstance(self.prior_w_factor, FactorPrior):
            self.prior_w_factor = FactorPrior(learned=True)

    def variables(self, latents: Latents, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
        """The paper's `w` and `s`. Both are 0 for a guess, and `w` is negative on a reversed scale."""
        if not {"looks", "w_raw"} <= latents.keys():
            return {}
        slab = self.sharpness() ** 0.5 * self.w_factor(annotator, shared) * latents["w_raw"]
        w = latents["looks"] * self.lean(annotator, shared).sign() * slab
        return {"w": w, "s": w**2}

    def annotator_variables(self, shared: Latents) -> dict[str, Tensor]:
        """The mean of `w` over an annotator's answers, guesses included."""
        if self.prior_w is None or "reliability" not in shared:
            return {}
        return {"mean_w": self.lean(None, shared) * self.sharpness() ** 0.5 * self.w_factor(None, shared)}

    def careful(self, shared: Latents) -> Latents:
        """A careful judge always looks, and has the crowd's usual `w`."""
        usual = {
            name: torch.ones_like(shared[name]) for name in ("reliability", "w_factor") if name in shared
        }
        return {**shared, **usual}
