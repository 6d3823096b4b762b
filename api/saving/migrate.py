"""From each older saved format to the next. No other file knows an old format.

A step edits a copy of a model's header and tensors. It reads nothing else, and never builds a network.
The tensors are named by the paths of attributes, so a renamed attribute needs a line here.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.distributions import biject_to

from unbraid.inference.devices import seeded
from unbraid.inference.svi.checkpoints import section

if TYPE_CHECKING:
    from unbraid.inference.ranking.posterior.posterior import Posterior

Header: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, Tensor]


def migrate(header: Header, tensors: Tensors) -> tuple[Header, Tensors]:
    """A model of any format, in the present one."""
    header = copy.deepcopy(header)
    tensors = dict(tensors)
    while header["format"] in _STEPS:
        _STEPS[header["format"]](header, tensors)
        header["format"] += 1
    return header, tensors


def with_story(posterior: "Posterior", arrays: dict[str, np.ndarray]) -> "Posterior":
    """The one step that waits for a ROVAE's story, which alone knows the supports of its latents.

    Format 2 had a Gaussian for each shared latent, in unconstrained space. `_to_3` has drawn from those.
    """
    free = section(arrays, "free_draws.")
    if not free:
        return posterior
    draws = {}
    for name, site in posterior.shared_sites.items():
        draws[name] = biject_to(site["fn"].support)(posterior.tensor(free[name])).cpu().numpy()
    return replace(posterior, draws=draws)


def lacks_checksum(header: Header) -> bool:
    """Whether this header is of the one format that had no checksum of its own content."""
    return header["format"] == 1 and "sha256" not in header


# From format 1 to 2

_ROVAE_LAYOUT_IN_2 = {
    "objective": "default",
    "inference": "svi",
    "n_domains": 0,
    "adapt": False,
    "ties": False,
    "tie_habit": False,
    "side_habit": False,
    "votes_per_annotator": [],
    "votes_per_item": [],
}


def _to_2(header: Header, tensors: Tensors) -> None:
    _fill(header["settings"], {"num_particles": 1})
    _fill(header["layout"], {"shape": [], "n_numeric": 0, "category_sizes": [], "decoder": "dense"})
    header["extra"] = [{"argument": "extra"}, {"argument": "vote_extra"}]
    if header["estimator"] == "ROVAE":
        _fill(header["layout"], _ROVAE_LAYOUT_IN_2)
    if header["estimator"] == "DIVA":
        _fill(header["layout"], {"objective": "paper"})
    if header["inputs"]:
        _add_ranges(header["inputs"]["preprocessor"])


def _add_ranges(preprocessor: Header) -> None:
    """A column of numbers gets a range so wide that ordinary rows stay as they were."""
    for column in preprocessor.get("columns", []):
        if column["type"] == "number":
            mean = column["mean"] or 0
            _fill(column, {"low": mean - 20 * column["scale"], "high": mean + 20 * column["scale"]})


# From format 2 to 3

_ROVAE_LAYOUT_IN_3 = {"crowd": False, "learn_spread": False, "sided": False, "n_grades": 1, "choices": ""}
_RENAMED_IN_3 = {
    "state.regression.model.": "state.story.",
    "state.regression.scorers.": "state.fold_encoders.",
    "state.regression.numbers.honest": "state.numbers.out_of_fold",
    "state.regression.numbers.": "state.numbers.",
    "state.regression.head.usual_discord": "state.score_features.ensemble_variance",
    "state.regression.head.": "state.score_features.",
    "state.chains.": "state.draws.",
}


def _to_3(header: Header, tensors: Tensors) -> None:
    pretrained = _pretrained(header)
    if "column" in pretrained:
        pretrained["with_steps"] = False
    if header["estimator"] != "ROVAE":
        return

    _fill(header["layout"], _ROVAE_LAYOUT_IN_3)
    if _guide_was_trained_further(header, tensors):
        _drop(tensors, "state.regression.", "state.chains.")
    _drop(tensors, "state.regression.numbers.encoder")
    _rename(tensors, _RENAMED_IN_3)

    if "state.draws.u" in tensors:
        engine = "nuts"
    elif "state.numbers.mean" in tensors:
        engine = "ep"
        _draw_shared_latents(tensors, len(header["layout"]["votes_per_annotator"]))
    else:
        engine = "svi"
    _drop(tensors, "state.numbers.loc.", "state.numbers.scale.")

    if "state.score_features.h" in tensors:
        tensors["state.score_features.empty_share"] = torch.ones(1, dtype=torch.float64)
        tensors["state.numbers.eigenvalues"] = tensors["state.score_features.eigenvalues"]
    elif engine != "svi":
        tensors["state.numbers.h"] = torch.zeros(len(header["state"]["item_ids"]), 0, dtype=torch.float32)
        tensors["state.numbers.eigenvalues"] = torch.zeros(0, dtype=torch.float64)

    sided = engine != "svi" and header["layout"]["side_habit"]
    header["state"] |= {
        "covariates": [],
        "supplied": [[], []],
        "inference": {"engine": engine, "reason": "an earlier release fitted it so"},
        "posterior": {"sided": sided, "first_formats": True},
    }


def _guide_was_trained_further(header: Header, tensors: Tensors) -> bool:
    """Such a model answered from its guide. It kept the sum of the guide's parameters to notice.

    Among the tensors of a user's own code, parameters cannot be told from buffers.
    """
    recorded = tensors.get("state.regression.numbers.encoder")
    if recorded is None or header["custom"]["parts"] or "guide" in header["custom"]["arguments"]:
        return False
    total = 0.0
    for name, tensor in section(tensors, "guide.").items():
        if not name.endswith(("running_mean", "running_var", "num_batches_tracked")):
            total += tensor.double().abs().sum().item()
    return abs(total - recorded.item()) > 1e-9 * total


def _draw_shared_latents(tensors: Tensors, n_annotators: int) -> None:
    """Draws take the place of each latent's Gaussian. `with_story` maps them onto its support."""
    count = max(200, min(2000, 20_000_000 // max(n_annotators, 1)))
    locs = section(tensors, "state.numbers.loc.")
    scales = section(tensors, "state.numbers.scale.")
    in_story_order = sorted(locs, key=lambda name: (name != "reliability", name != "guess_tie", name))
    with seeded(torch.device("cpu"), 0):  # the same draws as that format made when it was asked
        for name in in_story_order:
            normal = torch.distributions.Normal(locs[name][0], scales[name][0])
            tensors[f"state.free_draws.{name}"] = normal.sample((1, count))


# From format 3 to 4

#: The beginnings of tensors' names in format 3, with those in format 4. The first that matches counts.
RENAMED_IN_4: dict[str, str] = {
    "state.sites.prior.clouds.": "state.sites.prior.densities.",
    "state.sites.reference.familiarity.signs.clouds.": "state.sites.reference.familiarity.signs.densities.",
}


def _to_4(header: Header, tensors: Tensors) -> None:
    header["second_level"] = None
    header["layout"]["pixels"] = "bernoulli"
    pretrained = _pretrained(header)
    if pretrained:
        _fill(pretrained, {"checksum": None, "revision": None})
        # Format 2 counted every safetensors file, and format 3 kept such a checksum when it saved again.
        pretrained["spare_weights"] = ["model*.safetensors", "*.safetensors"]
    if "images" in pretrained:
        pretrained["own_colours"] = pretrained["checksum"] is not None
    if header["inputs"]:
        _fill(header["inputs"], {"pretrained": None, "units": None, "beside": {}, "known_by_features": False})
    if header["estimator"] == "ROVAE":
        _rovae_to_4(header, tensors)
    if header["estimator"] == "DIVA":
        _diva_to_4(header, tensors)
    _rename(tensors, RENAMED_IN_4)


def _rovae_to_4(header: Header, tensors: Tensors) -> None:
    state = header["state"]
    layout = header["layout"]
    header["params"].pop("architecture", None)
    _fill(state, {"extra": [], "decimal": None})
    _fill(layout, {"side_advantage": False})
    _fill(layout, {"loyal": [], "partial": layout["choices"] == "ranks"})  # ties had no other reading
    if layout["objective"] == "format 1":
        layout["objective"] = "default"

    from_format_2 = state["posterior"].pop("first_formats")
    if from_format_2 and header["inputs"]:
        header["inputs"]["known_by_features"] = True
    if "state.numbers.mean" in tensors and "state.draws.u" in tensors:
        _chains_to_gaussian(tensors)
        reason = "it has the means and covariances of the chains that an earlier release saved"
        state["inference"] = {"engine": "ep", "reason": reason}
    elif from_format_2 and "state.draws.u" in tensors:
        _drop(tensors, "state.numbers.cavity", "state.story.")

    if state["inference"]["engine"] == "advi":
        tensors["state.draws.diverging"] = torch.zeros(tensors["state.draws.u"].shape[:2], dtype=torch.bool)
        reason = (
            "the story needs it. But an earlier release took these draws from a mean-field Gaussian (ADVI), "
            "whose intervals are too narrow, so fit it again"
        )
        state["inference"] = {"engine": "nuts", "reason": reason}
    if state["inference"]["engine"] == "nuts":
        tensors["state.numbers.blended"] = torch.tensor("state.numbers.out_of_fold" in tensors)
        _drop(tensors, "state.numbers.out_of_fold")

    del layout["inference"]
    layout["by_svi"] = state["inference"]["engine"] == "svi"
    if not layout["by_svi"] and not layout["shape"]:  # this guide was never trained
        _drop(tensors, "guide.", "state.features")
        state["supplied"] = [[], []]


def _chains_to_gaussian(tensors: Tensors) -> None:
    """Format 2 sampled the story that a Gaussian posterior has, so a Gaussian keeps its predictions.

    The scores are `mean + slope @ (weights - weights_mean) + own_root @ noise`.
    """
    u = tensors["state.draws.u"].flatten(0, 1).double()
    weights = u[:, :0]
    if "state.draws.weights" in tensors:
        weights = tensors["state.draws.weights"].flatten(0, 1).double()
    _drop(tensors, "state.draws.u", "state.draws.weights", "state.draws.diverging")

    centred_u = u - u.mean(0)
    centred_weights = weights - weights.mean(0)
    slope = centred_u.T @ torch.linalg.pinv(centred_weights).T
    residual = centred_u - centred_weights @ slope.T
    if tensors["state.numbers.own_root"].dim() == 2:
        own_root = _covariance_root(residual)
    else:
        own_root = residual.std(0, correction=0)
    gaussian = {
        "mean": u.mean(0),
        "slope": slope,
        "own_root": own_root,
        "weights_mean": weights.mean(0),
        "weights_root": _covariance_root(centred_weights),
    }
    for name, tensor in gaussian.items():
        tensors[f"state.numbers.{name}"] = tensor.float()


def _covariance_root(centred: Tensor) -> Tensor:
    """A Cholesky factor, which exists even if there are fewer draws than columns."""
    covariance = centred.T @ centred / len(centred)
    covariance.diagonal().add_(1e-8)
    return torch.linalg.cholesky(covariance)


def _diva_to_4(header: Header, tensors: Tensors) -> None:
    _fill(header["layout"], {"smoothing": None, "gamma": None, "rectified": True})
    header["state"]["swaps_to_means"] = True
    header["weights"].pop("swapped_x", None)
    _drop(tensors, "model.domain_effects.", "model.population.explained", "guide.population.explained")
    if "state.sites.class_shares" in tensors:
        _sites_to_4(tensors)


def _sites_to_4(tensors: Tensors) -> None:
    """The class mix had a Dirichlet posterior, whose mean was a third term of the pooled opinion."""
    powers = tensors["state.sites.pooling.powers"]
    _drop(tensors, "state.sites.pooling.")
    classes = section(tensors, "state.sites.prior.clouds.")
    centres = classes["means"] @ classes["axes"] @ classes["whitening"]
    distances = torch.cdist(centres, centres).fill_diagonal_(torch.inf)
    misses = torch.special.ndtr(-distances.amin(1) / 2).clamp(min=1e-3)
    tensors["state.sites.naming"] = torch.stack([1 - misses, misses / (len(misses) - 1)])
    if "site.mix_counts" in tensors:
        counts = tensors.pop("site.mix_counts")
        offsets = powers[2] * counts.log() - tensors["state.sites.class_shares"].log()
        tensors["site.offsets"] = torch.stack([torch.zeros_like(offsets), offsets])
        tensors["site.powers"] = powers[:2].clone()
        with seeded(torch.device("cpu"), 0):
            tensors["site.mix"] = torch.distributions.Dirichlet(counts).sample((2000,))


#: Each format, with the step to the next.
_STEPS: dict[int, Callable[[Header, Tensors], None]] = {1: _to_2, 2: _to_3, 3: _to_4}


def _pretrained(header: Header) -> Header:
    """The part of the header on the pretrained encoder, which is empty if there is none."""
    return (header["inputs"] or {}).get("pretrained", {})


def _fill(values: Header, missing: Mapping[str, object]) -> None:
    for name, value in missing.items():
        values.setdefault(name, copy.deepcopy(value))


def _drop(tensors: Tensors, *starts: str) -> None:
    for name in list(tensors):
        if name.startswith(starts):
            del tensors[name]


def _rename(tensors: Tensors, starts: Mapping[str, str]) -> None:
    before = dict(tensors)
    tensors.clear()
    for name, tensor in before.items():
        old = next((start for start in starts if name.startswith(start)), None)
        if old is not None:
            name = starts[old] + name.removeprefix(old)
        tensors[name] = tensor
