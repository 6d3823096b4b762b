"""The other methods of the DIVA paper's Table 1, on DIVA's own encoder, batches and schedule.

CrossGrad and HEX follow their authors' code. LG and ADV are reconstructions from descriptions, since no
code for them on rotated MNIST is public. All take labelled rows only.
"""

from collections.abc import Callable

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical, TorchDistribution
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.diva.plain import ClassifierModel, PlainClassifier
from unbraid.diva.spec import DIVASpec
from unbraid.experiments.diva.baselines import reverse_gradient
from unbraid.guides import DIVAGuide
from unbraid.inference import draws

# The authors step by 10 times the gradient of a mean over 32 rows, clipped at 0.1, on pixels in [-1, 1].
# These are the same for one row's gradient and pixels in [0, 1].
STEP, REACH = 10 / 32 / 4, 0.5


def uphill(read: Callable[[Tensor], TorchDistribution], x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's cross-entropy, and the rows after a step that raises it. The step is a constant."""
    with torch.enable_grad():
        start = x.detach().requires_grad_()
        loss = -read(start).log_prob(labels)
        (slope,) = torch.autograd.grad(loss.sum(), start, retain_graph=True)
    return loss, x + (STEP * slope).clamp(-REACH, REACH)


class _RowLosses(ClassifierModel):
    """A classifier whose loss is a few named terms for each row."""

    def forward(  # type: ignore[override]
        self, x: Tensor, d: Tensor, y: Tensor, share: Tensor | float = 1.0, **unused: object
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            for name, loss in self.losses(x, d, y).items():
                pyro.factor(name, -loss)

    def losses(self, x: Tensor, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError


class LabelGradModel(_RowLosses):
    """LG: half of the loss is on rows that were moved against their own class (Shankar et al. 2018)."""

    def losses(self, x: Tensor, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        clean, moved = uphill(self.classify, x, y)
        return {"y": (clean - self.classify(moved).log_prob(y)) / 2}


class CrossGradModel(_RowLosses):
    """CrossGrad: a class network and a domain network each train on rows moved against the other."""

    def __init__(self, guide: DIVAGuide, spec: DIVASpec) -> None:
        super().__init__(guide, spec)
        self.encoder_d, self.classifier_d = guide.encoder_d, guide.classifier_d

    def place(self, x: Tensor) -> TorchDistribution:
        return self.classifier_d(draws.mean(self.encoder_d(x)))

    def losses(self, x: Tensor, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        (of_y, x_y), (of_d, x_d) = uphill(self.classify, x, y), uphill(self.place, x, d)
        return {
            "y": (of_y - self.classify(x_d).log_prob(y)) / 2,
            "d": (of_d - self.place(x_y).log_prob(d)) / 2,
        }


class BatchLength(nn.Module):
    """Divides each feature by its length over the batch.

    The authors do so at test time too. A running length keeps a prediction independent of its batch.
    """

    length: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("length", torch.ones(width))

    def forward(self, h: Tensor) -> Tensor:
        if not self.training:
            return h / self.length
        length = (h.square().sum(0) + 1e-6).sqrt()
        self.length.lerp_(length.detach(), 0.1)
        return h / length


class Texture(nn.Module):
    """32 features of a learned grey-level co-occurrence matrix (Wang et al. 2019)."""

    def __init__(self) -> None:
        super().__init__()
        self.thresholds = nn.Parameter(16 * torch.rand(2, 16, 1))
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), BatchLength(32))

    def matrix(self, x: Tensor) -> Tensor:
        level = (15 * x / x.amax((1, 2, 3), keepdim=True).clamp(min=1e-6)).floor()
        step = F.pad(level, (1, -1)) - level  # from each pixel to its left neighbour
        a, b = (
            (v.flatten(1)[:, None] - t).clamp(0, 1)
            for v, t in zip((level, step), self.thresholds, strict=True)
        )
        return b @ a.mT

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.matrix(x))


def residual(logits: Tensor, nuisance: Tensor) -> Tensor:
    """What is left of `logits` after their regression on `nuisance`, across the rows of a batch."""
    a, g = logits.double(), nuisance.double()
    ridge = 1e-6 * torch.eye(g.shape[1], dtype=g.dtype, device=g.device)
    return (a - g @ torch.linalg.solve(g.T @ g + ridge, g.T @ a)).to(logits.dtype)


class HEXModel(_RowLosses):
    """HEX: training projects out of the logits whatever the texture alone would predict."""

    replayable = False  # `solve` waits for the device

    def __init__(self, guide: DIVAGuide, spec: DIVASpec) -> None:
        super().__init__(guide, spec)
        del self.classifier_y
        self.normalise, self.texture = BatchLength(spec.latent_dim), Texture()
        self.linear = nn.Linear(spec.latent_dim + 32, len(spec.class_probs))

    def features(self, x: Tensor) -> Tensor:
        return self.normalise(draws.mean(self.encoder_y(x)).relu())

    def classify(self, x: Tensor, **columns: object) -> TorchDistribution:
        return Categorical(logits=self.linear(F.pad(self.features(x), (0, 32))))

    def losses(self, x: Tensor, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        h, g = self.features(x), self.texture(x)
        both, alone = (self.linear(torch.cat([part, g], 1)) for part in (h, 0 * h))
        return {"y": F.cross_entropy(residual(both, alone), y, reduction="none")}


class ADVModel(HEXModel):
    """ADV: a small network predicts the texture from the class features, which work against it."""

    def __init__(self, guide: DIVAGuide, spec: DIVASpec) -> None:
        super().__init__(guide, spec)
        self.adversary = nn.Sequential(nn.Linear(spec.latent_dim, 256), nn.ReLU(), nn.Linear(256, 32))

    def losses(self, x: Tensor, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        h = self.features(x)
        error = self.adversary(reverse_gradient(h, 1.0)) - self.texture(x).detach()
        of_y = F.cross_entropy(self.linear(F.pad(h, (0, 32))), y, reduction="none")
        return {"y": of_y, "texture": error.square().sum(1)}


RIVALS: dict[str, type[PlainClassifier]] = {
    name: type(name, (PlainClassifier,), {"_program": model, "__module__": __name__})
    for name, model in {
        "LG": LabelGradModel,
        "CrossGrad": CrossGradModel,
        "HEX": HEXModel,
        "ADV": ADVModel,
    }.items()
}
