"""Draws from a ROVAE's posterior, gathered for ArviZ."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unbraid.analysis.containers import Container
from unbraid.base.export import Collector, selection
from unbraid.base.types import Selection
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.inference.draws import sites
from unbraid.models.trust_base import Latents
from unbraid.rovae.ballots import usable
from unbraid.rovae.evidence import vote_chances
from unbraid.rovae.posterior import ChainPosterior, Posterior, chunks


class LOOWarning(UserWarning):
    """`arviz.loo` does not hold for the exported draws."""


def to_arviz(
    posterior: Posterior,
    draws: int,
    var_names: Sequence[str] | None,
    items: Selection,
    votes: Selection,
    seed: int,
) -> Container:
    """See `ROVAE.to_arviz`."""
    fitted = posterior.votes
    shown = selection("items", items, fitted.item_ids, len(fitted.item_ids))
    rows = selection("votes", votes, None, len(fitted))
    rows = rows[usable(fitted, ties=True)[rows]]
    if not len(rows):
        raise InputError("votes selects only self-comparisons, which every model leaves out.")
    out = Collector(draws, var_names, unless_named=("v", "z_d", "weights"))
    numbers, chains, notes = np.arange(out.draws), 1, {}
    if isinstance(posterior, ChainPosterior):
        chains, length = posterior.chains["diverging"].shape
        kept = np.linspace(0, length, min(max(out.draws // chains, 1), length), endpoint=False).astype(int)
        numbers = (length * np.arange(chains)[:, None] + kept).ravel()
        out.draws = len(numbers)
        out.groups["sample_stats"] = {"diverging": posterior.chains["diverging"].ravel()[numbers]}
        notes = {"inference_method": "NUTS", "note": "Chains of the No-U-Turn sampler."}

    with posterior.reading(seed):
        drawing = _Drawing(posterior, out, shown, rows, np.random.default_rng(seed))
        for part in out.batches(20 * len(rows) + 16 * len(drawing.needed)):
            drawing.add(part, numbers[part])
    if out.wants("vote") and not posterior.allows_loo:
        warnings.warn(
            "arviz.loo and arviz.compare do not hold for these draws, because the encoder has learned the "
            "votes. Use log_likelihood(), or unbraid.cross_validate_votes.",
            LOOWarning,
            stacklevel=3,
        )

    ids, annotators = np.array(fitted.item_ids), fitted.annotators or ["all"]
    pairs = drawing.pairs.cpu().numpy()
    facts = {"left": ids[pairs[:, 0]], "right": ids[pairs[:, 1]], "held_out": posterior.held_out[rows]}
    facts |= {"winner": ids[fitted.pairs[rows, 0]], "loser": ids[fitted.pairs[rows, 1]]}
    if fitted.annotator is not None:
        facts["voter"] = np.array(annotators)[fitted.annotator[rows]]
    for name, column in () if fitted.extra is None else fitted.extra.items():
        taken = name in (*facts, *out.offered, "item", "comparison", "annotator", "chain", "draw")
        facts[f"{name}{'_given' * taken}".replace("/", "_")] = column.to_numpy()[rows]
    out.groups["observed_data"] = {"vote": drawing.vote.cpu().numpy().astype(np.int8)}
    out.groups["constant_data"] = facts
    out.dims |= {name: ["comparison"] for name in ("vote", *facts)}
    coords = {"item": ids[shown], "comparison": rows, "annotator": annotators}
    return out.container(coords, f"ROVAE(trust={posterior.spec.trust!r})", chains, notes)


class _Drawing:
    """Adds batches of draws to a collector: of the items `shown`, and of the votes `rows`."""

    def __init__(
        self,
        posterior: Posterior,
        out: Collector,
        shown: np.ndarray,
        rows: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        self.posterior, self.out, self.rows, self.random = posterior, out, rows, random
        self.pairs, self.vote, self.annotator = posterior.tensors(rows, sided=True)
        involved = np.concatenate([shown, self.pairs.cpu().numpy().ravel()])
        self.needed, inverse = np.unique(involved, return_inverse=True)
        self.at, ends = (to_device(a, posterior.device) for a in np.split(inverse, [len(shown)]))
        self.left, self.right = ends[0::2], ends[1::2]
        self.weights, self.scores = posterior.weights(), posterior.fitted.take(self.needed)
        self.joint = self.scores.joined(self.weights[0]) if self.weights else self.scores
        self.traits = posterior.item_sites(posterior.features[shown])
        self.trait_priors = sites(posterior.vae.latents, d=self.at.new_zeros(len(shown)))
        self.shared_sites, own_sites = posterior.latent_sites()
        self.own = [posterior.own_latents(part, jitter=True) for part in chunks(rows)] if own_sites else []

    def add(self, part: slice, numbers: np.ndarray) -> None:
        posterior, out, count = self.posterior, self.out, len(numbers)
        joint = to_device(self.joint.draws(numbers, self.random), posterior.device)
        u, weights = joint[:, : len(self.needed)], joint[:, len(self.needed) :]
        shared = posterior.shared_draws(numbers)
        parts = [own.draw(count) for own in self.own]
        own = {name: torch.cat([found[name] for found in parts], 1) for name in (parts[0] if parts else ())}
        margin = u[:, self.left] - u[:, self.right]
        self._latents("posterior", part, u, shared, own)

        decided = self.vote.clamp(max=1)  # every component can score these
        given = posterior.trust.sites(margin, decided, self.annotator, {**shared, **own})
        log_prior = {name: given[name]["fn"].log_prob(value) for name, value in {**shared, **own}.items()}
        log_prior["u"] = posterior.prior_of_u(self.needed, weights).log_prob(u)[:, self.at]
        prior_weights = None
        if self.weights:
            head = self.weights[1]
            log_prior["weights"], prior_weights = head.log_prob(weights), head.sample((count,))
            out.add("posterior", "weights", part, weights, None)
            out.add("prior", "weights", part, prior_weights, None)
        for name, value in log_prior.items():
            self._add("log_prior", name, part, value)

        prior_u = posterior.prior_of_u(self.needed, prior_weights).expand(u.shape).sample().to(u)
        prior = posterior.trust.sites(
            prior_u[:, self.left] - prior_u[:, self.right], None, self.annotator, {}
        )
        self._latents(
            "prior", part, prior_u, *({k: prior[k]["value"].to(u) for k in names} for names in (shared, own))
        )

        for name, site in self.traits.items():
            if name != "u" and out.wants(name):
                value = site["fn"].sample((count,))
                out.add("posterior", name, part, value, "item")
                if name != "z_d":  # whose prior depends on each item's domain
                    out.add(
                        "prior",
                        name,
                        part,
                        self.trait_priors[name]["fn"].expand(value.shape[:2]).sample(),
                        "item",
                    )
        if out.wants("vote"):
            chances = vote_chances(posterior, margin, self.annotator, shared).movedim(0, -1)
            replicate = (torch.rand_like(margin)[..., None] > chances.cumsum(-1)[..., :2]).sum(-1)
            replicate = torch.where(chances[..., 2] > 0, replicate, replicate.clamp(max=1))
            observed = chances.gather(-1, self.vote.long().expand_as(margin)[..., None])[..., 0]
            out.add("posterior_predictive", "vote", part, replicate.to(torch.int8), "comparison")
            out.add("log_likelihood", "vote", part, observed.clamp(min=1e-30).log(), "comparison")

    def _latents(self, group: str, part: slice, u: Tensor, shared: Latents, own: Latents) -> None:
        trust = self.posterior.trust
        for name, value in {"u": u[:, self.at], **shared, **own}.items():
            self._add(group, name, part, value)
        for name, value in (trust.variables(own, self.annotator, shared) if own else {}).items():
            self.out.add(group, name, part, value, "comparison")
        for name, value in trust.annotator_variables(shared).items():
            self.out.add(group, name, part, value, "annotator")

    def _add(self, group: str, name: str, part: slice, value: Tensor) -> None:
        """Add a latent, with its axis named after its plate."""
        dim: str | None = {"u": "item", "weights": None}.get(name, "comparison")
        if name in self.shared_sites:
            plates = [
                frame.name for frame in self.shared_sites[name]["cond_indep_stack"] if frame.name != "draws"
            ]
            dim = {"annotators": "annotator"}.get(plates[0], plates[0]) if plates else None
            value = value if plates else value[:, 0]
        self.out.add(group, name, part, value, dim)
