"""What DIVA's model and guide say of rows: their class, their prior, new rows, swaps and draws."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from unbraid.base.export import Collector
from unbraid.base.parts import Assembled
from unbraid.diva.spec import DIVASpec
from unbraid.guides import DIVAGuide
from unbraid.inference import draws, evidence
from unbraid.networks.assembly import named_by


def class_logits(guide: Assembled, x: Tensor) -> dict[str, Tensor]:
    """log q(y | z_y) at the mean of `z_y`, and that mean."""
    if type(guide).latents is DIVAGuide.latents:  # the other two encoders can be spared
        z_y = draws.mean(guide.encoder_y(x))
    else:
        z_y = draws.AtMeans()(guide.latents)(x)["z_y"]
    return {"y": guide.classifier_y(z_y).logits, "z_y": z_y}


def log_prior(
    model: Assembled, spec: DIVASpec, z: dict[str, Tensor], columns: Mapping[str, Tensor]
) -> Tensor:
    """log p(z), with the classes weighted by their prior, and the fitted domains equally."""
    device = z["z_y"].device
    y = torch.arange(len(spec.class_probs), device=device)[:, None, None]
    log_p_y = model.prior_class().log_prob(y)
    by_domain = []
    for domain in range(spec.n_domains):
        d = torch.full(z["z_y"].shape[1:2], domain, device=device)
        log_p_z = evidence.log_prior(model.latents, z, d=d, y=y, **named_by(model.latents, columns))
        by_domain.append((log_p_y + log_p_z).logsumexp(0))
    return torch.stack(by_domain).logsumexp(0) - np.log(spec.n_domains)


def prior_latents(
    model: Assembled, spec: DIVASpec, n: int, given: Mapping[str, Tensor], device: torch.device
) -> dict[str, Tensor]:
    """Latents for `n` new rows. Their `d` and `y` are drawn, unless `given` has them beside its columns."""
    drawn = {"d": torch.randint(spec.n_domains, (n,), device=device), "y": model.prior_class().sample((n,))}
    columns = drawn | dict(given)
    d = columns.pop("d")
    y = columns.pop("y")
    return model.latents(d, y, **named_by(model.latents, columns))


def swapped_latents(model: Assembled, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The latents that a swap replaces, at the means of their priors for the `d` and `y` that are `given`."""
    latents = {}
    if "y" in given:
        latents["z_y"] = draws.mean(model.prior_y(given["y"]))
    if "d" in given:
        latents["z_d"] = draws.mean(model.prior_d(given["d"]))
    return latents


def collect_draws(out: Collector, guide: Assembled, chunks: Iterable[Tensor]) -> None:
    """Add draws of the latents, of q(y | z_y) and of `y` to `out`, for each chunk of rows."""
    posteriors = []
    n_rows = 0
    for x in chunks:
        posteriors.append({name: site["fn"] for name, site in draws.sites(guide.latents, x).items()})
        n_rows += len(x)
    for part in out.batches(100 * n_rows):
        size = torch.Size([part.stop - part.start])
        names = [name for name in posteriors[0] if out.wants(name) or name == "z_y"]
        z = {name: torch.cat([q[name].sample(size) for q in posteriors], 1) for name in names}
        q_y = guide.classifier_y(z["z_y"])
        for name, value in (z | {"p_y": q_y.probs, "y": q_y.sample()}).items():
            out.add("posterior", name, part, value, "item")
    out.dims |= {"p_y": ["item", "class"], "label": ["item"], "domain": ["item"]}
