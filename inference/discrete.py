"""Summing a program's discrete latents out, and drawing them again afterwards.

The program runs once for each value. Unlike Pyro's parallel enumeration, that asks nothing of its shapes,
so it may index with a discrete latent or branch on it.

A latent with few values in all, such as one switch, is listed whole. A larger one, such as a kind for each
item, is summed row by row: all rows take the same value in a run. That is exact only if each row's value
touches that row's terms alone, which `find` tests.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from torch import Tensor

from unbraid.data.errors import InputError
from unbraid.inference.draws import steered
from unbraid.inference.types import Site

MOST_RUNS = 64  # of the program, for one value of its density
_MOST_WHOLE = 16  # joint values of a latent with several rows, for it to be listed whole
_BY_HAND = "Sum it out yourself, with dist.MixtureSameFamily or with a logsumexp in pyro.factor."

#: A value for each of some latents, by name.
Setting = dict[str, Tensor]


@dataclass(frozen=True)
class _Rows:
    """Latents of one shape that are summed row by row, with their settings and the sites that they touch."""

    settings: list[Setting]
    terms: list[str]

    def log_weights(self, runs: list[dict]) -> tuple[Tensor, Tensor | float]:
        """`(settings, *rows)` log probabilities from a run at each setting, and how often each row counts.

        A row whose observation has a scale, as a vote with a weight, stands for that many rows.
        """
        scale: Tensor | float = 1.0
        for name in self.terms:
            if runs[0][name]["is_observed"]:
                scale = runs[0][name]["scale"]
        return torch.stack([sum(_log_prob(run[name]) for name in self.terms) for run in runs]), scale  # type: ignore[misc]


@dataclass(frozen=True)
class DiscreteLatents:
    """How to sum out the discrete latents of a program.

    Attributes:
        whole: Every setting of the latents that are listed whole, with the others at their first values.
        by_row: Those others.
        refusal: Why they cannot be summed out, and what to write in their place. It is "" if they can.
    """

    whole: list[Setting] = field(default_factory=list)
    by_row: list[_Rows] = field(default_factory=list)
    refusal: str = ""

    @classmethod
    def find(cls, program: Callable[[], object]) -> Self:
        """Run `program` at each value of its discrete latents, to see what they touch."""
        try:
            return cls(*_plan(program))
        except InputError as error:
            return cls(refusal=str(error))

    def sum_out(self, program: Callable[[], object]) -> None:
        """Sample the continuous latents of `program`, and give their whole density as one factor."""
        if self.refusal:
            raise InputError(self.refusal)
        first = self.whole[0]
        with _WithoutDensity(first):
            given = {name: site["value"] for name, site in _at(program, first).items()}
        totals = [self._weigh(program, given | setting)[0] for setting in self.whole]
        pyro.factor("summed out", torch.stack(totals).logsumexp(0))

    def draw(self, program: Callable[[], object], continuous: Mapping[str, Tensor]) -> Setting:
        """One draw of the discrete latents from their posterior, given the `continuous` ones."""
        weighed = [self._weigh(program, {**continuous, **setting}) for setting in self.whole]
        chosen = int(dist.Categorical(logits=torch.stack([total for total, _ in weighed])).sample())
        found = dict(self.whole[chosen])
        for rows, log_weights in zip(self.by_row, weighed[chosen][1], strict=True):
            found |= _picked(rows.settings, dist.Categorical(logits=log_weights.movedim(0, -1)).sample())
        return found

    def _weigh(self, program: Callable[[], object], given: Setting) -> tuple[Tensor, list[Tensor]]:
        """The log density at `given`, with the rows summed out, and the log weights of those."""
        first = _run(program, given)
        of_rows = {name for rows in self.by_row for name in rows.terms}
        terms = [(site["scale"] * _log_prob(site)).sum() for k, site in first.items() if k not in of_rows]
        tables = []
        for rows in self.by_row:
            runs = [first, *(_run(program, given | setting) for setting in rows.settings[1:])]
            log_weights, scale = rows.log_weights(runs)
            terms.append((scale * log_weights.logsumexp(0)).sum())
            tables.append(log_weights)
        return torch.stack(terms).sum(), tables


def is_discrete(site: Site) -> bool:
    """Whether a site is a discrete latent."""
    return not site["is_observed"] and site["fn"].support.is_discrete


def _values_of(name: str, prior: dist.TorchDistribution) -> Tensor:
    """`(values, *event)`: what one row of a discrete latent can be."""
    try:
        return prior.enumerate_support(expand=False).reshape(-1, *prior.event_shape)
    except NotImplementedError:
        if isinstance(prior, torch.distributions.Independent):
            advice = "Sample it in a plate, and without .to_event()."
        else:
            advice = "Give it a Categorical prior over the values that matter, or a continuous prior."
        raise InputError(f"The values of the discrete latent {name!r} cannot be listed.", advice) from None


def _plan(program: Callable[[], object]) -> tuple[list[Setting], list[_Rows]]:
    sites = _run(program, {})
    whole: dict[str, Tensor] = {}
    by_shape: dict[torch.Size, dict[str, Tensor]] = {}
    for name, site in sites.items():
        if not is_discrete(site):
            continue
        values = _values_of(name, site["fn"])
        shape = site["fn"].batch_shape
        if shape.numel() == 1 or shape.numel() * math.log2(len(values)) <= math.log2(_MOST_WHOLE):
            joint = itertools.product(values, repeat=shape.numel())
            whole[name] = torch.stack([torch.stack(each).reshape(site["value"].shape) for each in joint])
        else:
            by_shape.setdefault(shape, {})[name] = values

    runs = _count(whole) * max(sum(map(_count, by_shape.values())), 1)
    if runs > MOST_RUNS:
        names = [name for name, site in sites.items() if is_discrete(site)]
        raise InputError(
            f"The discrete latents {names} take {runs:,} values together, and up to {MOST_RUNS} can be",
            "summed out. Use fewer values, or a continuous latent in the place of one.",
        )
    drawn = {name: site["value"] for name, site in _latents(sites).items()}
    contexts = [drawn | setting for setting in _settings(whole)]
    for context in contexts:
        _check_bounds(whole, sites, _run(program, context))
    by_row = [_rows(program, contexts, _settings(group), shape) for shape, group in by_shape.items()]
    first = {name: value for rows in by_row for name, value in rows.settings[0].items()}
    return [setting | first for setting in _settings(whole)], by_row


def _rows(
    program: Callable[[], object], contexts: list[Setting], settings: list[Setting], shape: torch.Size
) -> _Rows:
    """Find the sites that these latents touch, whatever the others are, and test that rows stay apart."""
    terms = dict.fromkeys(settings[0])
    for context in contexts:
        runs = [_run(program, context | setting) for setting in settings]
        for run in runs:
            _check_bounds(settings[0], runs[0], run)
        choice = torch.randperm(shape.numel()).reshape(shape) % len(settings)
        mixed = _run(program, context | _picked(settings, choice))
        for name, site in mixed.items():
            found = _log_prob(site)
            table = torch.stack([_log_prob(run[name]) for run in runs])
            if name not in terms and (table == found).all():
                continue
            if found.shape != shape or not torch.allclose(found, table.gather(0, choice[None])[0], atol=1e-4):
                raise InputError(
                    f"The discrete latent {next(iter(settings[0]))!r} cannot be summed out, because the site",
                    f"{name!r} ties its {shape.numel():,} rows together. Let each row set only the prior of",
                    "a continuous latent in the same plate, and use that latent in its place, as in",
                    "pyro.sample('u', dist.Normal(2 * kind, 1.0)).",
                )
            terms[name] = None
    return _Rows(settings, list(terms))


def _check_bounds(names: Collection[str], first: dict, other: dict) -> None:
    """Refuse discrete latents that decide which sites there are, or which values another latent can take."""
    for name in sorted(first.keys() ^ other.keys()):
        raise InputError(
            f"The site {name!r} exists only for some values of the discrete latents {list(names)}.",
            "Sample it every time, and let them decide whether it is used.",
        )
    for name, site in _latents(first).items():
        if repr(site["fn"].support) != repr(other[name]["fn"].support):
            raise InputError(f"The discrete latents {list(names)} move the bounds of {name!r}.", _BY_HAND)


def _count(values: Mapping[str, Tensor]) -> int:
    return math.prod(map(len, values.values()))


def _settings(values: Mapping[str, Tensor]) -> list[Setting]:
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def _picked(settings: list[Setting], choice: Tensor) -> Setting:
    """The values of rows that each have their own `choice` among the settings."""
    return {name: torch.stack([setting[name] for setting in settings])[choice] for name in settings[0]}


def _run(program: Callable[[], object], given: Setting) -> dict:
    """The sites with a density, of a run that no outer handler sees."""
    with poutine.block():
        sites = _at(program, given)
    return {name: site for name, site in sites.items() if not site["infer"].get("_deterministic")}


def _at(program: Callable[[], object], given: Setting) -> dict:
    """The sites of a run at these values, which are the same in every row where only one is given."""

    def choose(site: Site) -> Tensor | None:
        return given[site["name"]].expand(site["fn"].shape()) if site["name"] in given else None

    return steered(program, choose)


def _latents(sites: dict) -> dict:
    return {name: site for name, site in sites.items() if not site["is_observed"]}


def _log_prob(site: Site) -> Tensor:
    return scale_and_mask(site["fn"].log_prob(site["value"]), mask=site["mask"])


class _WithoutDensity(poutine.messenger.Messenger):
    """A handler that shows only the continuous latents of a run, and those without their density."""

    def __init__(self, discrete: Collection[str]) -> None:
        super().__init__()
        self.discrete = discrete

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.discrete or msg["is_observed"]:
            msg["stop"] = True
        elif not poutine.util.site_is_subsample(msg):
            msg["fn"] = msg["fn"].mask(False)
