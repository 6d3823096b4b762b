"""Draws from a fitted estimator, gathered for ArviZ."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid import arguments
from unbraid.analysis.containers import to_container
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.ids import match_ids
from unbraid.data.items import as_items
from unbraid.inference.draws import sites
from unbraid.rovae_training import usable, vote_arrays
from unbraid.verdicts import vote_posteriors

if TYPE_CHECKING:
    from unbraid.diva import DIVA
    from unbraid.rovae import ROVAE

MAX_NUMBERS = 500_000_000  # in one variable: 2 GB
_NUMBERS_AT_ONCE = 2_000_000
_DIMS = {"items": "item", "rows": "item", "votes": "comparison", "annotators": "annotator"}


class _Collector:
    """Fills one array for each variable, a batch of draws at a time."""

    def __init__(self, draws: int, var_names: Sequence[str] | None, unless_named: Sequence[str] = ()) -> None:
        self.draws, self.unless_named = arguments.whole("draws", draws), unless_named
        self.var_names = [var_names] if isinstance(var_names, str) else var_names
        self.groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        self.dims: dict[str, list[str]] = {}
        self.offered: dict[str, None] = {}

    def wants(self, name: str) -> bool:
        self.offered[name] = None
        return name not in self.unless_named if self.var_names is None else name in self.var_names

    def batches(self, numbers_per_draw: int) -> list[slice]:
        size = max(_NUMBERS_AT_ONCE // max(numbers_per_draw, 1), 1)
        return [slice(start, min(start + size, self.draws)) for start in range(0, self.draws, size)]

    def add(self, group: str, name: str, draws: slice, value: Tensor, dim: str | None) -> None:
        if not self.wants(name):
            return
        if name not in self.groups[group]:
            if self.draws * value[0].numel() > MAX_NUMBERS:
                raise InputError(
                    f"{self.draws:,} draws of {name!r} would be {self.draws * value[0].numel():,} numbers. "
                    "Ask for fewer draws, rows or variables."
                )
            dtype = np.float32 if value.is_floating_point() else value.cpu().numpy().dtype
            self.groups[group][name] = np.empty((self.draws, *value.shape[1:]), dtype)
            self.dims[name] = ([dim] if dim else []) + [
                f"{name}_dim_{i}" for i in range(value.dim() - 1 - bool(dim))
            ]
        self.groups[group][name][draws] = value.cpu().numpy()

    def container(self, coords: dict[str, Any], model: str) -> Any:
        for name in self.var_names or ():
            arguments.one_of("var_names", name, self.offered)
        return to_container(self.groups, self.dims, coords, {"model": model})


def _chosen(name: str, wanted: Any, ids: Sequence[str] | None, n: int) -> np.ndarray:
    """Positions from ids, positions, a mask or a slice; all `n` for None."""
    if wanted is None or isinstance(wanted, slice):
        return np.arange(n)[wanted or slice(None)]
    wanted = np.atleast_1d(wanted)
    if wanted.dtype.kind in "OU" and ids is not None:
        return match_ids([str(item) for item in wanted], ids)
    try:
        positions = np.arange(n)[wanted]
    except IndexError as error:
        raise InputError(f"{name} must be positions below {n}, or a mask: {error}.") from None
    if not len(positions):
        raise InputError(f"{name} selects nothing. Leave it out to get all.")
    return positions


def _dim(site: Any) -> str | None:
    plates = [frame.name for frame in site["cond_indep_stack"] if frame.name != "draws"]
    return _DIMS.get(plates[0], plates[0]) if plates else None


def rovae(ranker: "ROVAE", draws: int, var_names: Any, items: Any, votes: Any, random_state: Any) -> Any:
    fitted, device = ranker.votes_, ranker.device_
    shown = _chosen("items", items, fitted.item_ids, len(fitted.item_ids))
    rows = _chosen("votes", votes, None, len(fitted))
    rows = rows[usable(fitted, ties=ranker.layout_.get("ties", False))[rows]]
    if not len(rows):
        raise InputError("votes selects only ties and self-comparisons, which this model leaves out.")
    needed, inverse = np.unique(np.concatenate([shown, fitted.pairs[rows].ravel()]), return_inverse=True)
    at, pairs = (
        to_device(inverse[: len(shown)], device),
        to_device(inverse[len(shown) :].reshape(-1, 2), device),
    )
    observed = {name: to_device(array, device) for name, array in vote_arrays(fitted, rows).items()}
    out = _Collector(draws, var_names, unless_named=("v", "z_d"))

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
            given = {name: value if _dim(q_trust[name]) else value[:, None] for name, value in trust.items()}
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
                    out.add(group, name, part, value, _dim(q_trust[name]))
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


def diva(classifier: "DIVA", draws: int, X: Any, var_names: Any, rows: Any, random_state: Any) -> Any:
    if X is None and not hasattr(classifier, "_training"):
        raise InputError("A saved model does not hold its training items. Pass them, or others, as X=.")
    items, y, d = classifier._training if X is None else (as_items(X), None, None)
    shown = _chosen("rows", rows, items.ids, len(items))
    x, out = classifier._rows(items), _Collector(draws, var_names)
    with classifier._reading(random_state):
        chunks = np.array_split(shown, -(-len(shown) // 256))
        posteriors = [classifier._posteriors(to_device(x[chunk], classifier.device_)) for chunk in chunks]
        for part in out.batches(100 * len(shown)):
            size = (part.stop - part.start,)
            names = [name for name in posteriors[0] if out.wants(name) or name == "z_y"]
            z = {name: torch.cat([q[name]["fn"].sample(size) for q in posteriors], 1) for name in names}
            q_y = classifier.guide_.classifier_y(z["z_y"])
            for name, value in (z | {"p_y": q_y.probs, "y": q_y.sample()}).items():
                out.add("posterior", name, part, value, "item")

    classes = np.array([str(name) for name in classifier.classes_])
    if y is not None and d is not None:
        domains = np.array([str(name) for name in classifier.domains_])
        out.groups["observed_data"] = {"label": np.append(classes, "")[y[shown]]}
        out.groups["constant_data"] = {"domain": domains[d[shown]]}
    out.dims |= {"p_y": ["item", "class"], "label": ["item"], "domain": ["item"]}
    return out.container({"item": np.array(items.ids)[shown], "class": classes}, "DIVA")
