"""How separate the latents are: swaps read by a network that DIVA never met, and probes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid import analysis
from unbraid.data.benchmarks import DomainSet
from unbraid.diva.estimator import DIVA
from unbraid.inference import seeded

STEPS = 2000


def _blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1)


class Judge(nn.Module):
    """A small network that reads class and domain. It learns from real images and blurred copies of them.

    The blur hides the jagged edges of a rotation, which give a real digit's angle away and no drawing has.
    """

    def __init__(self, real: DomainSet, steps: int = STEPS, seed: int = 0) -> None:
        super().__init__()
        (self.classes, y), (self.domains, d) = (np.unique(v, return_inverse=True) for v in (real.y, real.d))
        with seeded(torch.device("cpu"), seed):
            self.layers = nn.Sequential(
                *(nn.Conv2d(real.x.shape[1], 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU()),
                *(nn.Conv2d(16, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten()),
                *(nn.LazyLinear(256), nn.ReLU(), nn.Linear(256, len(self.classes) + len(self.domains))),
            )
            x, targets = torch.tensor(real.x / 255).float(), (torch.tensor(y), torch.tensor(d))
            self(x[:2])
            optimizer = torch.optim.AdamW(self.parameters(), fused=True)
            for step in range(steps):
                optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
                rows = torch.randint(len(x), (100,))
                images = torch.cat([x[rows[:50]], _blur(_blur(x[rows[50:]]))])
                optimizer.zero_grad()
                sum(map(F.cross_entropy, self(images), (t[rows] for t in targets))).backward()  # type: ignore[union-attr]
                optimizer.step()
        self.eval()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.layers(x).split([len(self.classes), len(self.domains)], -1)

    def read(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class and the domain of each image, whose pixels are in [0, 1]."""
        with torch.no_grad():
            y, d = self(torch.tensor(images).float())
        return self.classes[y.argmax(1).numpy()], self.domains[d.argmax(1).numpy()]


def swaps(diva: DIVA, judge: Judge, rows: DomainSet, seed: int) -> dict[str, float]:
    """Each row is redrawn as a random other class, and in a random other domain. In percent."""
    random = np.random.default_rng(seed)

    def other(names: np.ndarray, own: np.ndarray) -> np.ndarray:
        return names[(np.searchsorted(names, own) + random.integers(1, len(names), len(own))) % len(names)]

    y, d = other(diva.classes_, rows.y), other(diva.domains_, rows.d)
    as_class, _ = judge.read(np.asarray(diva.swap(rows.x, y=y)))
    kept, in_domain = judge.read(np.asarray(diva.swap(rows.x, domain=d)))
    real_y, real_d = judge.read(rows.x / 255)
    hits = {"class_swap": as_class == y, "domain_swap": in_domain == d, "class_kept": kept == rows.y}
    hits |= {"judge_class": real_y == rows.y, "judge_domain": real_d == rows.d}
    return {name: 100 * float(hit.mean()) for name, hit in hits.items()}


def probes(diva: DIVA, training: DomainSet, test: DomainSet, seed: int) -> dict[str, float]:
    """How well a two-layer network tells the class from each latent's means and draws, in percent.

    `nats_z_x` is the mean KL of q(z_x | x) from its prior, which is 0 for a latent that holds nothing.
    """
    training = training.take(np.random.default_rng(seed).permutation(len(training))[:2000])
    measures = {"majority": 100 * float(np.mean(test.y == np.bincount(training.y).argmax()))}
    with seeded(diva.device_, seed), torch.no_grad():
        batches = [torch.tensor(rows.x / 255, device=diva.device_).float() for rows in (training, test)]
        for name in ("z_d", "z_x", "z_y"):
            encoder = getattr(diva.guide_, f"encoder_{name[-1]}")
            posteriors = [[encoder(chunk) for chunk in x.split(200)] for x in batches]
            for kind, read in (("probe", lambda q: q.mean), ("draws", lambda q: q.sample())):
                known, new = (torch.cat(list(map(read, chunks))).cpu().numpy() for chunks in posteriors)
                measures[f"{kind}_{name}"] = 100 * analysis.probe(known, training.y, new, test.y, "mlp", seed)
            if name == "z_x":
                nats = [torch.distributions.kl_divergence(q, diva.model_.prior_x()) for q in posteriors[1]]
                measures["nats_z_x"] = float(torch.cat(nats).mean())
    return measures
