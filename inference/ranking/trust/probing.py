"""Running a trust component on votes, and finding out from a vote or two what kind of story it tells."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeGuard, TypeVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution
from torch import Tensor

from unbraid.data.batches import to_device
from unbraid.inference.draws import density, sites
from unbraid.inference.ranking.observations import Observations
from unbraid.models.rovae.trust import PairTrust
from unbraid.models.rovae.trust_component import Latents, Trust
from unbraid.models.rovae.vote_columns import columns_for

Stock = TypeVar("Stock", bound=Trust)


class LatentSites(NamedTuple):
    """The sites that votes share, and those of each vote that are not enumerated, by name."""

    shared: dict
    own: dict


@dataclass(frozen=True)
class BoundTrust:
    """A trust component with all that it takes about some votes, but for their margins.

    Attributes:
        given: The latents that are held at these values. Any other is drawn from its prior.
        columns: Those of the votes' columns that the component names.
    """

    trust: Trust
    vote: Tensor
    annotator: Tensor | None = None
    given: Latents = field(default_factory=dict)
    columns: Mapping[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, trust: Trust, votes: Observations, device: torch.device) -> Self:
        """`trust` on `votes`."""
        annotator = None if votes.annotator is None else to_device(votes.annotator, device)
        named = columns_for(trust, votes.per_vote)
        columns = {name: to_device(column, device) for name, column in named.items()}
        return cls(trust, to_device(votes.vote, device), annotator, columns=columns)

    def at(self, latents: Latents) -> Self:
        """The same, with these latents given too."""
        return replace(self, given={**self.given, **latents})

    def take(self, rows: Tensor) -> Self:
        """The same on some of the votes."""
        annotator = None if self.annotator is None else self.annotator[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, vote=self.vote[rows], annotator=annotator, columns=columns)

    def wins(self, n: int = 1) -> Self:
        """The component on `n` plain wins, which every story can score, and with no latent given."""
        annotator = None if self.annotator is None else self.annotator.new_zeros(n)
        columns = {name: column[:1].repeat_interleave(n, 0) for name, column in self.columns.items()}
        return type(self)(self.trust, self.vote.new_ones(n), annotator, columns=columns)

    # Runs

    def run(self, margin: Tensor) -> None:
        """Observe the votes."""
        with poutine.condition(data=dict(self.given)):
            self.trust(margin, self.vote, self.annotator, 1.0, **self.columns)

    def sites(self, margin: Tensor) -> dict:
        """The sample sites of one run."""
        with pyro.validation_enabled(False), pyro.plate("draws", len(margin), dim=-2, device=margin.device):
            return sites(self.run, margin)

    def likelihood(self, margin: Tensor) -> Tensor:
        """p(vote | margin, given), with any enumerated latent summed out."""
        with poutine.enum(first_available_dim=-3):
            found = self.sites(margin)
        enumerated = [site for site in found.values() if "_enumerate_dim" in site["infer"]]
        joint = sum(map(density, enumerated + vote_sites(found)))
        return (joint + torch.zeros_like(margin)).reshape(-1, *margin.shape).exp().sum(0)

    def log_prior(self) -> dict[str, Tensor]:
        """The log density of each of the given latents, which are shared ones at one value."""
        found = self.wins().at(self.given).sites(self.vote.new_ones(1, 1))
        return {name: density(found[name]) for name in self.given}

    # Probes

    def latents(self) -> LatentSites:
        """The component's latents, as a single vote shows them."""
        found = self._probe()
        vote_plates = set().union(*map(_plates, vote_sites(found)))
        latents = LatentSites({}, {})
        for name, site in found.items():
            if site["is_observed"]:
                continue
            if not _plates(site) & vote_plates:
                latents.shared[name] = site
            elif not site["infer"].get("enumerate"):
                latents.own[name] = site
        return latents

    def can_answer(self) -> bool:
        """Whether the story scores each vote apart, on rows of margins, and has latents that integrate out.

        That rules out a discrete shared latent, and a continuous one whose prior reads the margin.
        """
        margin = self.vote.new_ones(2, 3)
        try:
            shared, own = self.latents()
            with fixed_seed(margin), torch.no_grad():
                near = self.wins(3).sites(margin)
                drawn = {name: near[name]["value"] for name in (*shared, *own)}
                far = self.wins(3).at(drawn).sites(-2 * margin)
                shapes = {density(site).shape for site in vote_sites(near)}
                blind = all(density(near[name]).equal(density(far[name])) for name in drawn)
        except (RuntimeError, ValueError, IndexError) as error:
            if "device" in str(error):  # no fault of the story's shape
                raise
            return False
        discrete = any(site["fn"].support.is_discrete for site in shared.values())
        return shapes == {margin.shape} and blind and not discrete

    def integrates(self) -> bool:
        """Whether the votes' chances are the story's whole likelihood, with no scale, mask or other term."""
        if not self.can_answer():
            return False
        terms = [site for site in self._probe().values() if site["is_observed"]]
        terms = [site for site in terms if not site["infer"].get("_deterministic")]
        return len(terms) <= 1 and not any(map(_is_weighted, terms))

    def reads_vote(self) -> bool:
        """Whether the story looks at `vote`. One that does not takes the first item for the winner."""
        won = self._probe()
        drawn = {name: site["value"] for name, site in won.items() if not site["is_observed"]}
        lost = replace(self.wins(), vote=self.vote.new_zeros(1), given=drawn).sites(self.vote.new_ones(1, 1))
        return "vote" in won or any(not density(won[name]).equal(density(lost[name])) for name in lost)

    def _probe(self) -> dict:
        """The sites of one win at a margin of 1."""
        with fixed_seed(self.vote):
            return self.wins().sites(self.vote.new_ones(1, 1))


def has_story(trust: Trust, stock: type[Stock]) -> TypeGuard[Stock]:
    """Whether `trust` runs the `forward` of the class `stock`, so that formulas derived for that hold."""
    return type(trust).forward is stock.forward


def has_spike(trust: Trust) -> TypeGuard[PairTrust]:
    """Whether `trust` has the stock story with both the spike and the slab of `w`."""
    return has_story(trust, PairTrust) and trust.prior_reliability is not None and trust.prior_w is not None


def vote_sites(found: dict) -> list[dict]:
    """Among the sites `found`, the site "vote", or else whatever is observed in its place."""
    if "vote" in found:
        return [found["vote"]]
    return [site for site in found.values() if site["is_observed"]]


@contextmanager
def fixed_seed(like: Tensor, seed: int = 0) -> Iterator[None]:
    """Repeatable draws on the CPU and on the device of `like`, which leave the caller's as they were."""
    gpus = [like.device] if like.is_cuda else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        yield


def _plates(site: dict) -> set[str]:
    return {frame.name for frame in site["cond_indep_stack"]} - {"draws"}


def _is_weighted(site: dict) -> bool:
    if site["mask"] is not None or isinstance(site["fn"], MaskedDistribution):
        return True
    return isinstance(site["scale"], Tensor) or site["scale"] != 1
