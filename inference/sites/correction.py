"""Rows as the average training site would have made them."""

import numpy as np
import torch
from torch import Tensor

from unbraid.inference import seeded
from unbraid.inference.sites.densities import count_axes, fit_densities
from unbraid.inference.sites.new_site import infer_effect, infer_site
from unbraid.inference.sites.rows import LabelledRows, Network, chunks
from unbraid.inference.sites.training_sites import TrainingSites, unwarped


def remove_sites(sites: TrainingSites, network: Network, data: LabelledRows, seed: int) -> Tensor:
    """Infer each domain of `data` as a new site, and return all rows without their site's effect.

    A row whose domain is -1 goes with the site that it is likeliest to come from.
    """
    d = data.d
    if 0 < (d < 0).sum() < len(d):
        d = np.where(d < 0, _likeliest_sites(sites, network, data, seed), d)
    corrected = torch.empty(data.rows.shape)
    for domain in np.unique(d):
        site = data.at(np.flatnonzero(d == domain))
        if len(data.rows.shape) > 2:
            effect = infer_effect(sites, site.rows, site.y, site.positions, seed)
            for at, x in chunks(site.rows, site.positions):
                corrected[at] = x if effect is None else unwarped(x, effect.mean)
        else:
            standardised = _table_without_site(sites, network, site, seed)
            corrected[site.positions] = standardised * sites.reference.spread + sites.reference.centre
    return corrected


def _table_without_site(sites: TrainingSites, network: Network, site: LabelledRows, seed: int) -> Tensor:
    parts = chunks(site.rows, site.positions)
    if sites.clusters is not None:
        return sites.clusters.removed(sites.reference.standardised(torch.cat([x for _, x in parts])))
    posterior = infer_site(sites, network, site.rows, site.y, site.positions, seed)
    return torch.cat([posterior.removed(sites, network, x, torch.from_numpy(site.y[at])) for at, x in parts])


def _likeliest_sites(sites: TrainingSites, network: Network, data: LabelledRows, seed: int) -> np.ndarray:
    """Each row's site, by a density for each one that is fitted to the rows known to be its."""
    x = sites.reference.standardised(data.read(network)[1]).nan_to_num()
    known = data.d >= 0
    domains, codes, counts = np.unique(data.d[known], return_inverse=True, return_counts=True)
    with seeded(torch.device("cpu"), seed):
        n_axes = count_axes(x, len(domains))
        densities = fit_densities(x[torch.from_numpy(known)], torch.from_numpy(codes), len(domains), n_axes)
    return domains[(densities.log_prob(x).numpy() + np.log(counts)).argmax(1)]
