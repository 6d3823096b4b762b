"""How separate the latents are, by probes."""

import numpy as np
import torch

from unbraid import analysis
from unbraid.data.benchmarks import DomainSet
from unbraid.diva.estimator import DIVA
from unbraid.inference import seeded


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
