"""An optional penalty that keeps class boundaries away from the data. It is not in the DIVA paper."""

import math
from collections.abc import Callable
from functools import partial

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.nn import functional as F

from unbraid.guides.base import Posterior
from unbraid.guides.diva import DIVAGuide, as_keywords
from unbraid.guides.heads import auxiliary_loss


def roughness(classify: Callable[[Tensor], TorchDistribution], x: Tensor, radius: float) -> Tensor:
    """For each row, the KL from its class probabilities to those after a nudge against its likeliest class.

    This is virtual adversarial training (Miyato et al. 2018), with the direction taken from one gradient.
    It needs no label. `radius` is the nudge's root mean square over the numbers of a row.
    """
    with torch.enable_grad():
        start = x.detach().requires_grad_()
        log_probs = classify(start).logits
        # The odds against the likeliest class keep a slope where its probability rounds to 1.
        ranked = log_probs.sort(-1).values
        (slope,) = torch.autograd.grad((ranked[:, :-1].logsumexp(-1) - ranked[:, -1]).sum(), start)
    direction = F.normalize(slope.flatten(1)).view_as(x)
    nudged = classify(x + radius * math.sqrt(x[0].numel()) * direction)
    return F.kl_div(nudged.logits, log_probs.detach(), reduction="none", log_target=True).sum(-1)


class SmoothedDIVAGuide(DIVAGuide):
    """DIVA's guide, plus `weight` times the `roughness` of q(y | x) on every row, labelled or not."""

    def __init__(self, *, radius: float, weight: float, **parts: Posterior) -> None:
        super().__init__(**parts)
        self.radius, self.weight = radius, weight

    def __call__(self, *args: object, **keywords: object) -> None:
        batch = as_keywords(args, keywords)
        rough = roughness(partial(self.classify, **batch), batch["x"], self.radius)
        auxiliary_loss("smooth_y", self.weight * (batch.get("share", 1.0) * rough).sum())
        super().__call__(**batch)
