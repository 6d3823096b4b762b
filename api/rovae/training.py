"""The steps of `ROVAE.fit`: from a user's items and votes to a trained model."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid.analysis.metrics import agreement
from unbraid.base import arguments
from unbraid.base.estimator import Folder
from unbraid.base.warm_starts import on_pairs_of, still_held_out
from unbraid.data.augment import augmentations
from unbraid.data.batches import FeaturelessBatches, PairBatches, Store, to_device
from unbraid.data.errors import InputError, InputWarning
from unbraid.data.items import as_items
from unbraid.data.labels.codes import encode_domains
from unbraid.data.votes.resolved import Votes, resolve_votes
from unbraid.rovae import diagnostics
from unbraid.rovae.spec import ROVAESpec, rovae_defaults

if TYPE_CHECKING:
    from unbraid.rovae.estimator import ROVAE

TRUST_MODELS = ("gaussian", "none", "mixture")
PRICE = 1.5  # of ignoring a vote, in nats of its likelihood
ANNEALING = (0.8, 0.97)  # the part of training over which the price falls to that of Eq. 6


def fit(
    ranker: "ROVAE", X: Any, comparisons: Any, domains: Any, checkpoint: Folder | None, every: int
) -> None:
    trust = arguments.one_of("trust", ranker.trust_model, TRUST_MODELS)
    arguments.one_of("architecture", ranker.architecture, ("compact",))
    if X is None and (domains is not None or ranker.backbone is not None):
        raise InputError("domains and backbone describe features, but X is None. Give X, or leave them out.")
    items = None if X is None else as_items(X)
    votes = resolve_votes(comparisons, None if items is None else items.ids)
    d = None
    domain_names: list[Any] = []
    if domains is not None:
        domains = arguments.by_id(domains, X, votes.item_ids, "domains")
        d, domain_names = encode_domains(domains, len(votes.item_ids))
    if ranker._continuing:
        _check_same_names(ranker, votes, domain_names, featureless=items is None)

    used = usable(votes, ties=trust == "mixture")
    _report_unused(votes, used)
    fraction = arguments.fraction("validation_fraction", ranker.validation_fraction or 0.0)
    if ranker._continuing and fraction:
        held_out = still_held_out(used & on_pairs_of(votes, ranker.votes_, ranker.held_out_))
    else:
        held_out = _hold_out(votes, used, fraction, ranker.seed_)
    training = used & ~held_out
    pairs, per_vote = votes.pairs[training], vote_arrays(votes, training)

    if items is None:
        ranker.inputs_, rows = None, None
        layout = {"votes_per_item": np.bincount(pairs.ravel(), minlength=len(votes.item_ids)).tolist()}
        diagnostics.warn_if_disconnected(pairs, votes.item_ids)
    else:
        rows = ranker._learn_inputs(items, X, domains=domains)
        layout = ROVAESpec().for_x(ranker._known_inputs().preprocessor).saved()
    chosen = ranker._settings(rovae_defaults(ROVAESpec.from_saved(layout)))
    layout |= _trust_layout(chosen, votes, training) | {"n_domains": len(domain_names)}
    ranker.weights_ = {name: arguments.positive(name, chosen[name]) for name in ("alpha", "beta")}
    if d is not None:
        ranker.weights_["alpha_d"] = arguments.positive("alpha_d", chosen["alpha_d"], or_zero=True)
    ranker._assemble(ROVAESpec.from_saved(layout), keep=ranker._continuing)

    size, augment = arguments.whole("batch_size", chosen["batch_size"]), augmentations(ranker.augment)
    batches: PairBatches | FeaturelessBatches
    if rows is None:
        batches = FeaturelessBatches(len(votes.item_ids), pairs, per_vote, size, ranker.seed_, ranker.device_)
    else:
        store = Store(rows, ranker.device_, augment if len(rows.shape) == 4 else ())
        batches = PairBatches(store, pairs, per_vote, {} if d is None else {"d": d}, size, ranker.seed_)

    def read_features() -> None:
        if rows is None:
            ranker.features_ = ranker.guide_.features(None).detach().cpu().numpy().copy()
        else:
            ranker.features_ = ranker._map(lambda x: {"h": ranker.guide_.features(x)}, rows)["h"]

    checked = votes.pairs[held_out & ~votes.tie]
    sample = np.random.default_rng(0).permutation(checked)[:2000]  # enough to follow progress
    involved, local_pairs = np.unique(sample.ravel(), return_inverse=True)

    def held_out_agreement() -> float:
        if rows is None:
            read_features()
        return agreement(ranker._u(rows=rows, at=involved)[0], local_pairs.reshape(-1, 2))

    steps = arguments.whole("max_steps", chosen["max_steps"], least=0)
    beta_w = 1.0 if ranker._continuing else _first_beta_w(ranker.weights_["alpha"], layout)
    beta_w = arguments.positive("beta_w", chosen.get("beta_w", beta_w))

    def weights(step: int) -> dict[str, float]:
        left = float(np.interp(step + 1, np.multiply(ANNEALING, steps), (1, 0)))
        return ranker.weights_ | ({"beta_w": beta_w**left} if trust == "gaussian" else {})

    data = [rows, d, votes.pairs, votes.tie, votes.annotator, votes.item_ids]
    ranker._train(
        chosen, batches, weights, held_out_agreement if len(checked) else None, checkpoint, every, data
    )
    read_features()
    ranker.votes_, ranker.held_out_, ranker.domains_ = votes, held_out, domain_names
    ranker.validation_score_ = agreement(ranker._u()[0], checked) if len(checked) else None


def _first_beta_w(alpha: float, layout: Mapping[str, Any]) -> float:
    """The weight on the KL of `w` that training starts with.

    In Eq. 6, alpha scales a vote's likelihood but not the KL that ignoring it costs. With a large
    alpha, ignoring is nearly free, so a pair that is ranked wrongly early on stops giving a gradient
    and stays wrong. This weight makes ignoring cost `PRICE`.
    """
    kl_of_ignoring = max(0.5 * (layout["mu_w"] / layout["sigma_w"]) ** 2, 1.0)
    return max(PRICE * alpha / kl_of_ignoring, 1.0)


def usable(votes: Votes, ties: bool) -> np.ndarray:
    """Which votes a model can use: no self-comparison, and a tie only where its likelihood has ties."""
    distinct = votes.pairs[:, 0] != votes.pairs[:, 1]
    if not (distinct & ~votes.tie).any():
        raise InputError("comparisons holds only ties and self-comparisons. Give votes that have a winner.")
    return distinct if ties else distinct & ~votes.tie


def vote_arrays(votes: Votes, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The model's `vote` and `annotator` arguments. The winner stands first, so a vote is 1 or a tie."""
    arrays = {"vote": 1 + votes.tie[rows].astype(np.float32)}
    return arrays if votes.annotator is None else arrays | {"annotator": votes.annotator[rows]}


def pair_numbers(votes: Votes) -> np.ndarray:
    """For each vote, the number of its unordered pair, counted from 0."""
    first, second = votes.pairs.T
    return np.unique(
        np.minimum(first, second) * len(votes.item_ids) + np.maximum(first, second), return_inverse=True
    )[1]


def whole_batch(ranker: "ROVAE", X: Any, comparisons: Any, domains: Any) -> dict[str, Any]:
    """All of `X` and its usable votes as one batch."""
    items = None if X is None else as_items(X)
    if items is None and ranker.inputs_:
        raise InputError("This model was fitted on features. Give X.")
    votes = resolve_votes(comparisons, ranker.votes_.item_ids if items is None else items.ids)
    used = usable(votes, ties=ranker.layout_.get("ties", False))
    n = len(votes.item_ids)
    arrays = vote_arrays(votes, used) | {"pairs": votes.pairs[used]}
    arrays["share"] = np.full(n, 1 / (used.sum() if items is None else n))
    if ranker.votes_.annotators is None:
        arrays.pop("annotator", None)
    elif votes.annotators is not None:
        known = arguments.positions_in("annotator", votes.annotators, ranker.votes_.annotators)
        arrays["annotator"] = known[arrays["annotator"]]
    elif ranker.layout_["trust"] == "mixture":
        raise InputError("This model was fitted with annotators. Give comparisons that name them.")
    if bool(ranker.domains_) != (domains is not None):
        raise InputError("Give domains if, and only if, the model was fitted with them.")
    if domains is not None:
        codes, names = encode_domains(arguments.by_id(domains, X, votes.item_ids, "domains"), n)
        arrays["d"] = arguments.positions_in("domains", names, ranker.domains_)[codes]
    x = None if items is None else to_device(ranker._rows(items)[:], ranker.device_)
    return (
        {"x": x}
        | {name: to_device(array, ranker.device_) for name, array in arrays.items()}
        | ranker.weights_
    )


def _check_same_names(ranker: "ROVAE", votes: Votes, domains: list[Any], featureless: bool) -> None:
    same_items = votes.item_ids == ranker.votes_.item_ids or not featureless
    if not (same_items and votes.annotators == ranker.votes_.annotators and domains == ranker.domains_):
        raise InputError(
            "warm_start=True needs the items, annotators and domains of the last fit. Set it to False."
        )


def _report_unused(votes: Votes, used: np.ndarray) -> None:
    same = votes.pairs[:, 0] == votes.pairs[:, 1]
    ties = (~used & ~same).sum()
    counts = [f"{same.sum():,} that compare an item with itself"] if same.any() else []
    counts += [f"{ties:,} ties, which only trust='mixture' can use"] if ties else []
    if counts:
        warnings.warn(
            f"Of {len(votes):,} votes, left out {' and '.join(counts)}.", InputWarning, stacklevel=4
        )


def _hold_out(votes: Votes, used: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark the votes on `fraction` of the pairs. Repeated votes stay together, or they would leak."""
    if fraction == 0:
        return np.zeros(len(votes), bool)
    numbers = pair_numbers(votes)
    decided = np.unique(numbers[used & ~votes.tie])
    if len(decided) < 2:
        raise InputError("validation_fraction needs votes on at least two pairs. Set it to 0.")
    count = int(np.clip(round(fraction * len(decided)), 1, len(decided) - 1))
    return used & np.isin(numbers, np.random.default_rng([seed, 7]).permutation(decided)[:count])


def _trust_layout(chosen: Mapping[str, Any], votes: Votes, training: np.ndarray) -> dict[str, Any]:
    prior = chosen.get("reliability_prior", (4.0, 1.0))
    if np.shape(prior) != (2,):
        raise InputError(
            f"reliability_prior={prior!r} cannot be used. Give (a, b) of a Beta prior, such as (4, 1)."
        )
    layout = {
        "trust": chosen["trust"],
        "latent_dim": arguments.whole("latent_dim", chosen["latent_dim"]),
        "mu_w": arguments.positive("mu_w", chosen["mu_w"], or_zero=True),
        "sigma_w": arguments.positive("sigma_w", chosen["sigma_w"]),
        "reliability_prior": [arguments.positive("reliability_prior", count) for count in prior],
    }
    if chosen["trust"] == "mixture":
        if prior[0] <= prior[1]:
            raise InputError(
                f"reliability_prior={prior!r} does not expect more right votes than wrong ones, so the "
                "direction of the score would be arbitrary. Give (a, b) with a above b."
            )
        who = np.zeros(len(votes), int) if votes.annotator is None else votes.annotator
        counts = np.bincount(who[training], minlength=len(votes.annotators or "1"))
        layout |= {
            "votes_per_annotator": counts.tolist(),
            "ties": bool(votes.tie[usable(votes, ties=True)].any()),
        }
    return layout
