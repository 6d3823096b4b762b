"""Draws from a fitted ROVAE, gathered for ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.base.export import Collector, dim_of, selection
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.inference.draws import sites
from unbraid.rovae.training import usable, vote_arrays
from unbraid.rovae.verdicts import vote_posteriors

if TYPE_CHECKING:
    from unbraid.rovae.estimator import ROVAE


def rovae(ranker: "ROVAE", draws: int, var_names: Any, items: Any, votes: Any, random_state: Any) -> Any:
    fitted, device = ranker.votes_, ranker.device_
    shown = selection("items", items, fitted.item_ids, len(fitted.item_ids))
    rows = selection("votes", votes, None, len(fitted))
    rows = rows[usable(fitted, ties=ranker.layout_.get("ties", False))[rows]]
    if not len(rows):
        raise InputError("votes selects only ties and self-comparisons, which this model leaves out.")
    needed, inverse = np.unique(np.concatenate([shown, fitted.pairs[rows].ravel()]), return_inverse=True)
    at, pairs = (
        to_device(inverse[: len(shown)], device),
        to_device(inverse[len(shown) :].reshape(-1, 2), device),
    )
    observed = {name: to_device(array, device) for name, array in vote_arrays(fitted, rows).items()}
    out = Collector(draws, var_names, unless_named=("v", "z_d"))

    def story(u: Tensor, given: dict[str, Tensor], vote: Tensor | None) -> None:
        """The model's trust component, on a batch of draws."""
        with pyro.plate("draws", len(u), dim=-2, device=device), poutine.condition(data=given):
            ranker.model_.trust(u[:, pairs[:, 0]] - u[:, pairs[:, 1]], vote, observed.get("annotator"), 1.0)

    with ranker._reading(random_state):
        q_items = sites(ranker.guide_.latents, to_device(ranker.features_[needed], device))
        q_trust = vote_posteriors(ranker, fitted.pairs[rows])
        p_items = sites(ranker.model_.latents, d=pairs.new_zeros(len(needed)))
        for part in out.batches(len(rows) + 16 * len(needed)):
            size = (part.stop - part.start,)
            z = {
                name: site["fn"].sample(size)
                for name, site in q_items.items()
                if out.wants(name) or name == "u"
            }
            trust = {name: site["fn"].sample(size) for name, site in q_trust.items()}
            given = {
                name: value if dim_of(q_trust[name]) else value[:, None] for name, value in trust.items()
            }
            prior_z = {
                name: p_items[name]["fn"].expand((*size, len(needed))).sample().to(device) for name in z
            }
            prior_z.pop("z_d", None)  # its prior depends on each item's domain
            prior = sites(story, prior_z["u"], {}, None)
            prior_trust = {name: prior[name]["value"].reshape(value.shape) for name, value in trust.items()}

            for group, latents, others in (("posterior", z, trust), ("prior", prior_z, prior_trust)):
                for name, value in latents.items():
                    out.add(group, name, part, value[:, at], "item")
                for name, value in others.items():
                    out.add(group, name, part, value, dim_of(q_trust[name]))
                if "w" in others:
                    out.add(group, "s", part, others["w"] ** 2, "comparison")
            if out.wants("vote"):
                replicate = sites(story, z["u"], given, None)["vote"]["value"]
                out.add("posterior_predictive", "vote", part, replicate.to(torch.int8), "comparison")
                summed = sites(poutine.enum(story, first_available_dim=-3), z["u"], given, observed["vote"])
                log_prob: Any = sum(
                    s["fn"].log_prob(s["value"]) for name, s in summed.items() if name not in given
                )
                out.add(
                    "log_likelihood",
                    "vote",
                    part,
                    log_prob.reshape(-1, *size, len(rows)).logsumexp(0),
                    "comparison",
                )

    ids, annotators = np.array(fitted.item_ids), fitted.annotators or ["all"]
    out.groups["observed_data"] = {"vote": observed["vote"].cpu().numpy().astype(np.int8)}
    out.groups["constant_data"] = {"winner": ids[fitted.pairs[rows, 0]], "loser": ids[fitted.pairs[rows, 1]]}
    if fitted.annotator is not None:
        out.groups["constant_data"]["voter"] = np.array(annotators)[fitted.annotator[rows]]
    out.dims |= {name: ["comparison"] for name in ("vote", *out.groups["constant_data"])}
    coords = {"item": ids[shown], "comparison": rows, "annotator": annotators}
    return out.container(coords, f"ROVAE(trust={ranker.layout_['trust']!r})")
