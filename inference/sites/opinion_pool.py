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

    `terms` is `(3, rows, classes)`: the log likelihood under the site's story, that of the classifier,
    and the log of the class mix. `fallback` holds the classifier's own probabilities.
    """

    terms: Tensor
    fallback: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Opinions"]) -> "Opinions":
        """The opinions on all the rows of `parts`."""
        return cls(torch.cat([part.terms for part in parts], 1), torch.cat([part.fallback for part in parts]))


@dataclass(frozen=True)
class Pooling:
    """The `powers` of the three terms of `Opinions`, and the `doubt` that the story suits a site at all.

    The terms rest on the same rows, so their plain product would be far too sure. The defaults are the
    prior's medians.
    """

    powers: Tensor = field(default_factory=lambda: torch.tensor([0.2, 0.5, 0.6]))
    doubt: Tensor = field(default_factory=lambda: torch.tensor(0.2))

    def pooled(self, opinions: Opinions) -> Tensor:
        """The probability of each class if the story suits the site, as `(rows, classes)`."""
        return torch.einsum("t,tnc->nc", self.powers, opinions.terms).softmax(1)

    def chances(self, opinions: Opinions) -> Tensor:
        """The probability of each class, as `(rows, classes)`."""
        return self.pooled(opinions).lerp(opinions.fallback, self.doubt)

    def doubt_after(self, opinions: Opinions, y: Tensor) -> Tensor:
        """The doubt in one site, given the classes `y` of these rows of it.

        Each label is explained by the story or by the classifier alone. The doubt is the classifier's
        share, under a Beta prior, and is found by expectation maximisation.
        """
        by_story = self.pooled(opinions).gather(1, y[:, None])
        by_classifier = opinions.fallback.gather(1, y[:, None])
        doubt = self.doubt
        for _ in range(30):
            shares = doubt * by_classifier / by_story.lerp(by_classifier, doubt).clamp(min=1e-30)
            doubt = (_DOUBT_IN_LABELS * self.doubt + shares.sum()) / (_DOUBT_IN_LABELS + len(y))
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
        offsets = torch.zeros(4, requires_grad=True)  # in the priors' standard deviations

        def pooling() -> "Pooling":
            powers = usual.powers * (0.25 * offsets[:3]).exp()
            further = ((usual.doubt - _LEAST_DOUBT) / (1 - _LEAST_DOUBT)).logit() + 1.5 * offsets[3]
            return cls(powers, _LEAST_DOUBT + (1 - _LEAST_DOUBT) * further.sigmoid())

        def loss() -> Tensor:
            total = offsets.square().sum() / 2
            for opinions, y in sites:
                log_chances = pooling().chances(opinions).clamp(min=1e-9).log()
                total = total + min(len(y), _ROWS_IN_A_SITE) * F.nll_loss(log_chances, y)
            offsets.grad = torch.autograd.grad(total, offsets)[0]
            return total.detach()

        torch.optim.LBFGS([offsets], line_search_fn="strong_wolfe").step(loss)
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
