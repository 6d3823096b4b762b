"""A guide for the latents that a user added to a story and not to its guide."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions.util import sum_rightmost
from pyro.poutine.indep_messenger import CondIndepStackFrame
from torch import Tensor, nn
from torch.distributions import Transform, biject_to, constraints

from unbraid.data.errors import InputError
from unbraid.guides.heads import GaussianHead

SHARED = "shared"


@dataclass(frozen=True)
class MissingSite:
    """A latent without a guide.

    Attributes:
        level: `SHARED`, or the kind of row of a batch that has its own, such as "item".
        shape: Of one row, or of the whole shared latent. For a continuous one it is that of its Gaussian.
        event_dim: How many of those dimensions stand in no plate.
        plates: Those that a shared latent stands in.
        onto_support: What maps the Gaussian onto a continuous latent's support.
        values: What each entry of a discrete latent can be.
    """

    level: str
    shape: torch.Size
    event_dim: int
    plates: tuple = ()
    onto_support: Transform | None = None
    values: Tensor | None = None

    @classmethod
    def of(cls, site: Mapping[str, Any], level: str) -> Self:
        """From the site in a trace of the model. A row's latent stands in the plate of the rows alone."""
        prior = site["fn"]
        batch_shape = prior.batch_shape if level == SHARED else torch.Size()
        if prior.support.is_discrete:
            if not prior.has_enumerate_support:
                raise InputError(
                    f"The values of the discrete latent {site['name']!r} cannot be listed,",
                    "so it cannot be summed out. Make it one Categorical, Bernoulli or Binomial.",
                )
            values = prior.enumerate_support(expand=False).reshape(-1, *prior.event_shape)
            return cls(level, batch_shape, len(batch_shape), values=values)
        support = copy.copy(base_support(prior))
        for name, bound in vars(support).items():
            if isinstance(bound, Tensor):
                of_rows = level != SHARED and bound.dim() == len(prior.shape())
                vars(support)[name] = bound[0].detach() if of_rows else bound.detach()
        onto_support = biject_to(support)
        event_shape = torch.Size(onto_support.inverse_shape(prior.event_shape))
        plates = site["cond_indep_stack"] if level == SHARED else ()
        return cls(level, batch_shape + event_shape, len(event_shape), plates, onto_support)


def base_support(prior: dist.TorchDistribution) -> constraints.Constraint:
    """The support of a distribution, whatever `to_event` has made of it."""
    support = prior.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def suits(encoded: Mapping[str, Any], told: Mapping[str, Any]) -> bool:
    """Whether the site of a stock encoder, which is Gaussian, can stand for this latent of the story."""
    prior = told["fn"]
    return base_support(prior) is constraints.real and prior.event_shape == encoded["fn"].event_shape


class SuppliedGuide(nn.Module):
    """A Gaussian mapped onto its support for each continuous site, and a categorical for each discrete one.

    A row's latent is read from that row's features. A subclass says in `forward` which rows a batch has and
    how much they count, and `MatchScales` makes the model agree with that.

    Args:
        sites: The missing sites by name.
        surplus: Sites of the stock guide that do not suit the story. They are hidden.

    Attributes:
        parallel: The discrete sites over whose values the story broadcasts, so that one run takes them all.
    """

    def __init__(self, sites: Mapping[str, MissingSite], surplus: list[str]) -> None:
        super().__init__()
        self.sites = dict(sites)
        self.surplus = surplus
        self.heads = nn.ModuleList(map(_head, sites.values()))
        self.parallel: set[str] = set()

    def start_at(self, name: str, prior: dist.TorchDistribution) -> None:
        """Move a continuous shared latent to the middle of its prior."""
        onto_support: Any = self.sites[name].onto_support
        middle = onto_support.inv(prior.sample((101,))).nanmedian(0).values.flatten()
        head: Any = self.heads[list(self.sites).index(name)]
        head(middle.new_zeros(1))  # gives it its size
        head.linear.bias.data[: len(middle)] = middle

    def shared(self, like: Tensor, scale: Tensor | float = 1.0) -> dict[str, Tensor]:
        """Sample the shared latents. With the scale that one of all the rows has, each prior counts once."""
        with poutine.scale(scale=scale):
            return self._sample(SHARED, like.new_zeros(1), ())

    def rows(self, level: str, plate: str, features: Tensor, scale: Tensor | float) -> dict[str, Tensor]:
        """Sample the latents of a batch's rows. The stock guide may have closed their `plate` already."""
        with poutine.scale(scale=scale):
            return self._sample(level, features, (CondIndepStackFrame(plate, -1, features.shape[-2], 0),))

    def posteriors(self, level: str, features: Tensor) -> dict[str, dist.TorchDistribution]:
        """The distribution of each missing latent of this level, for rows with these features."""
        found: dict[str, dist.TorchDistribution] = {}
        for (name, site), head in zip(self.sites.items(), self.heads, strict=True):
            if site.level != level:
                continue
            shape = features.shape[:-1] + site.shape
            if site.values is None:
                flat = head(features).base_dist
                normal = dist.Normal(flat.loc.reshape(shape), flat.scale.reshape(shape))
                found[name] = dist.TransformedDistribution(normal.to_event(site.event_dim), site.onto_support)
            else:
                found[name] = _Among(site.values, head(features).reshape(*shape, -1)).to_event(site.event_dim)
        return found

    def _sample(self, level: str, features: Tensor, plates: tuple) -> dict[str, Tensor]:
        values = {}
        for name, posterior in self.posteriors(level, features).items():
            infer: Any = {"supplied": True}
            if name in self.parallel and posterior.has_enumerate_support:
                infer |= {"enumerate": "parallel"}
            elif posterior.has_enumerate_support:  # one value at a time, so the story need not broadcast
                infer |= {"enumerate": "sequential", "expand": True}
            with _Mark(self.sites[name], plates):
                values[name] = pyro.sample(name, posterior, infer=infer)
        return values


def _head(site: MissingSite) -> nn.Module:
    head: nn.Module
    if site.values is None:
        head = GaussianHead(site.shape.numel())
    else:
        head = nn.LazyLinear(site.shape.numel() * len(site.values))
    if site.level == SHARED:  # its bias alone holds the answer, and has far to travel
        for module in head.modules():
            vars(module)["learning_rate_factor"] = 10.0
    return head


class _Among(dist.TorchDistribution):
    """A categorical distribution over `values`, which keep the type and shape that the story gives them."""

    arg_constraints: Any = {}  # noqa: RUF012
    has_enumerate_support = True
    support = dist.constraints.integer

    def __init__(self, values: Tensor, logits: Tensor) -> None:
        self.values = values
        self.position = dist.Categorical(logits=logits)
        super().__init__(self.position.batch_shape, values.shape[1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return torch.tensordot(self.position.probs, self.values.to(self.position.probs), 1)

    @property
    def variance(self) -> Tensor:
        squares = torch.tensordot(self.probs, self.values.to(self.probs).square(), 1)
        return (squares - self.mean.square()).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.values[self.position.mode]

    @property
    def probs(self) -> Tensor:
        return self.position.probs

    def expand(self, batch_shape: Any, _instance: None = None) -> "_Among":
        return _Among(self.values, self.position.logits.expand(*batch_shape, -1))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.values[self.position.sample(sample_shape)]

    def log_prob(self, value: Tensor) -> Tensor:
        same = value.unsqueeze(-1 - self.event_dim) == self.values
        same = same.reshape(*same.shape[: same.dim() - self.event_dim], -1).all(-1)
        return self.position.log_prob(same.long().argmax(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self.values[self.position.enumerate_support(expand)]


class _Mark(poutine.messenger.Messenger):
    """A handler that puts a supplied site into its plates, and shows it to `MatchScales`."""

    def __init__(self, site: MissingSite, plates: tuple) -> None:
        super().__init__()
        self.site = site
        self.plates = plates

    def _pyro_sample(self, msg: Any) -> None:
        msg["cond_indep_stack"] = self.plates + self.site.plates + msg["cond_indep_stack"]
        msg["supplied"] = self.site


class MatchScales(poutine.messenger.Messenger):
    """A handler around model and guide, which gives a supplied site in the model the guide's form."""

    def __init__(self) -> None:
        super().__init__()
        self.of_guide: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if "supplied" in msg:
            self.of_guide[msg["name"]] = msg
        elif msg["infer"].get("supplied") and msg["name"] in self.of_guide:  # the model's, under a replay
            proposed = self.of_guide[msg["name"]]
            msg["scale"] = proposed["scale"]
            msg["cond_indep_stack"] = proposed["cond_indep_stack"]
            msg["fn"] = msg["fn"].to_event(proposed["fn"].event_dim - msg["fn"].event_dim)
            if any(isinstance(bound, Tensor) for bound in vars(base_support(msg["fn"])).values()):
                _move_within_bounds(msg, proposed["supplied"].onto_support)


def _move_within_bounds(msg: Any, onto_support: Transform | None) -> None:
    """Stretch the guide's draw from the guide's fixed bounds to those that the model has in this run."""
    if onto_support is None:
        return
    prior = msg["fn"]
    onto_bounds = biject_to(base_support(prior))
    free = onto_support.inv(msg["value"])
    value = onto_bounds(free)
    stretch = onto_bounds.log_abs_det_jacobian(free, value)
    stretch = stretch - onto_support.log_abs_det_jacobian(free, msg["value"])
    log_density = prior.log_prob(value) + sum_rightmost(stretch, prior.event_dim)
    msg["value"] = value
    msg["fn"] = dist.Delta(value, log_density, prior.event_dim)
