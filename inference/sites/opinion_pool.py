"""How a prediction in a new site pools the site's story with the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

_ROWS_IN_A_SITE = 40  # a site's rows err together, so it counts as no more than this many
_LEAST_DOUBT = 0.1  # a few training sites cannot show how rare a failure of the story is
_DOUBT_IN_LABELS = 10  # what the training sites say of the doubt weighs as much as this many labels


@dataclass(frozen=True)
class Opinions:
    """What is known of the class of some rows of one site.

    `terms` is `(2, rows, classes)`: the log likelihood under the site's story, and that of the classifier.
    `log_prior` goes with them. `fallback` holds the classifier's own probabilities. `offsets` turn log
    probabilities under that prior into ones for the site's class mix.
    """

    terms: Tensor
    log_prior: Tensor
    fallback: Tensor
    offsets: Tensor


def reweighted(chances: Tensor, offsets: Tensor) -> Tensor:
    """Probabilities with an offset on the logarithm of each class's."""
    return (chances.clamp(min=1e-30).log() + offsets).softmax(1)


@dataclass(frozen=True)
class Pooling:
    """The `powers` of the two terms of `Opinions`, and the `doubt` that the story suits a site at all.

    The terms rest on the same rows, so their plain product would be far too sure. The defaults are the
    prior's medians.
    """

    powers: Tensor = field(default_factory=lambda: torch.tensor([0.2, 0.5]))
    doubt: Tensor = field(default_factory=lambda: torch.tensor(0.2))

    def pooled(self, opinions: Opinions) -> Tensor:
        """The probability of each class if the story suits the site, before the offsets."""
        return (torch.einsum("t,tnc->nc", self.powers, opinions.terms) + opinions.log_prior).softmax(1)

    def chances(self, opinions: Opinions) -> Tensor:
        """The probability of each class, as `(rows, classes)`."""
        return reweighted(self.pooled(opinions).lerp(opinions.fallback, self.doubt), opinions.offsets)

    def doubt_after(self, opinions: Opinions, y: Tensor) -> Tensor:
        """The doubt in one site, given the classes `y` of these rows of it, which are -1 where unknown.

        Each label is explained by the story or by the classifier alone. The doubt is the classifier's
        share, under a Beta prior, and is found by expectation maximisation.
        """
        known = y >= 0
        by_story = self.pooled(opinions)[known, y[known]]
        by_classifier = opinions.fallback[known, y[known]]
        doubt = self.doubt
        for _ in range(30):
            shares = doubt * by_classifier / by_story.lerp(by_classifier, doubt).clamp(min=1e-30)
            doubt = (_DOUBT_IN_LABELS * self.doubt + shares.sum()) / (_DOUBT_IN_LABELS + len(shares))
        return doubt

    @classmethod
    def fit(cls, sites: Sequence[tuple[Opinions, Tensor]]) -> "Pooling":
        """The most probable pooling, given sites that the classifier has not seen.

        Args:
            sites: For each site, the opinions on its rows and their true classes. There may be none.

        Returns:
            The mode, under Gaussian priors on the log powers and on the log odds of the doubt.
        """
        usual = cls()
        free = torch.zeros(3, requires_grad=True)  # in the priors' standard deviations

        def pooling() -> "Pooling":
            powers = usual.powers * (0.25 * free[:2]).exp()
            further = ((usual.doubt - _LEAST_DOUBT) / (1 - _LEAST_DOUBT)).logit() + 1.5 * free[2]
            return cls(powers, _LEAST_DOUBT + (1 - _LEAST_DOUBT) * further.sigmoid())

        def loss() -> Tensor:
            total = free.square().sum() / 2
            for opinions, y in sites:
                log_chances = pooling().chances(opinions).clamp(min=1e-9).log()
                total = total + min(len(y), _ROWS_IN_A_SITE) * F.nll_loss(log_chances, y)
            free.grad = torch.autograd.grad(total, free)[0]
            return total.detach()

        torch.optim.LBFGS([free], line_search_fn="strong_wolfe").step(loss)
        with torch.no_grad():
            return pooling()


def confusion(chances: Tensor, y: Tensor) -> Tensor:
    """How often the classifier names each class (columns) for each true one (rows), in one site.

    Args:
        chances: The classifier's probabilities for the site's labelled rows, of which there may be none.
        y: Their classes.

    Returns:
        The posterior mean, under a prior of three rows of each class that were named rightly.
    """
    counts = (3 * torch.eye(chances.shape[1])).index_add(0, y, chances)
    return counts / counts.sum(1, keepdim=True)
