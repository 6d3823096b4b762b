"""Running DIVA's model or guide under handlers, and finding out by experiment what its sites read."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical
from torch import Tensor

from unbraid.base.parts import Assembled
from unbraid.data.errors import InputError
from unbraid.diva.spec import DIVASpec
from unbraid.inference import seeded
from unbraid.inference.draws import Choice, steered
from unbraid.inference.programs import is_latent
from unbraid.inference.types import Batch, Site

Values = Mapping[str, Tensor]
Sites = Mapping[str, Site]
TRIED_ROWS = 17


@dataclass(frozen=True)
class StandIns:
    """Made-up values for what an answer does not know. `columns` has two values of each further column."""

    spec: DIVASpec
    columns: Values
    device: torch.device

    @property
    def sizes(self) -> dict[str, int]:
        """How many domains and classes there are."""
        return {"d": self.spec.n_domains, "y": len(self.spec.class_probs)}

    def blank(self, n: int = TRIED_ROWS) -> Tensor:
        """`n` rows of zeros, for a run in which the value of `x` does not matter."""
        return torch.zeros(n, *self.spec.shape, device=self.device)

    def examples(self, n: int = TRIED_ROWS, turn: int = 0) -> dict[str, Tensor]:
        """`d`, `y` and each column for `n` rows. In the next `turn`, each row has other values."""
        steps = torch.arange(n, device=self.device) + turn
        found = {name: steps % size for name, size in self.sizes.items()}
        return found | {name: pair[steps % 2] for name, pair in self.columns.items()}


class Program:
    """A model or a guide, which `call` runs on a batch without any added term. Use it in `draws.reading`.

    A run is `given` any of `d`, `y` and the columns. The rest get stand-ins, unless the program has a default
    for them. So an answer first makes sure, with `require`, that it does not depend on a stand-in.
    """

    def __init__(self, module: Assembled, call: Callable[..., object], stand_ins: StandIns) -> None:
        self.call = call
        self.stand_ins = stand_ins
        parameters = [*inspect.signature(module.latents).parameters.values()]
        parameters += inspect.signature(module.forward).parameters.values()
        optional = {parameter.name for parameter in parameters if parameter.default is not parameter.empty}
        optional -= {parameter.name for parameter in parameters if parameter.default is parameter.empty}
        self.needed = [name for name in stand_ins.columns if name not in optional]

    def batch(self, x: Tensor, given: Mapping[str, Any]) -> Batch:
        """The keywords for these rows, in the form that training has."""
        examples = self.stand_ins.examples(len(x))
        made_up = {name: examples[name] for name in ("d", "y", *self.needed)}
        weights = {"share": x.new_ones(len(x)), "alpha_d": 1.0, "alpha_y": 1.0, "beta": 1.0}
        return {"x": x, "labelled": None, **weights, **made_up, **given}

    def run(
        self, x: Tensor, given: Mapping[str, Any], choose: Choice | None = None, until: str | None = None
    ) -> dict[str, Site]:
        """The sites of one run, with `choose` and `until` as for `Steer`.

        The class is the site "y". But if `labelled` is given, `y` reaches the program as it does in training.
        """
        batch = self.batch(x, given)
        if "labelled" in given:
            return steered(lambda: self.call(**batch), choose, until)

        def program() -> None:
            batch["y"] = None
            if not self.draws_class:
                prior = Categorical(x.new_tensor(self.stand_ins.spec.class_probs))
                batch["y"] = pyro.sample("y", prior.expand([len(x)]))
            self.call(**batch)

        def with_class(site: Site) -> Tensor | None:
            if site["name"] == "y" and "y" in given:
                return given["y"]
            return choose(site) if choose else None

        return steered(program, with_class, until)

    def tried(self, changes: Mapping[str, Any], choose: Choice | None = None, seed: int = 0) -> Sites:
        """A run on made-up rows with these `changes`, which no handler or random stream outside notices."""
        with seeded(self.stand_ins.device, seed), poutine.block(), pyro.validation_enabled(False):
            sites = self.run(self.stand_ins.blank(), {**self.stand_ins.examples(), **changes}, choose)
            if "x" in sites:
                sites["x"]["value"] = sites["x"]["fn"].sample()
        return sites

    @cached_property
    def draws_class(self) -> bool:
        """Whether the program takes `y=None` and then samples "y". One for labelled rows alone need not."""
        try:
            with seeded(self.stand_ins.device), poutine.block():
                return "y" in self.run(self.stand_ins.blank(2), {"y": None, "labelled": None}, until="y")
        except (AttributeError, IndexError, RuntimeError, TypeError):  # any other fault shows in the next run
            return False

    @cached_property
    def example(self) -> Sites:
        """`x`, the latents and the deterministic sites of one run on made-up rows."""
        sites = self.tried({}).items()
        return {name: site for name, site in sites if name == "x" or is_latent(site) or is_computed(site)}

    @cached_property
    def reads(self) -> dict[str, set[str]]:
        """For each site of `example`, which of `d`, `y` and the columns change it."""
        reads: dict[str, set[str]] = {name: set() for name in self.example}
        for variable, other in self.stand_ins.examples(turn=1).items():
            for name in self.changed_in(self.tried({variable: other}, at(values_of(self.example)))):
                reads[name].add(variable)
        return reads

    def changed_in(self, other: Sites) -> list[str]:
        """The sites of `example` that have another density in the `other` run, or another computed value."""
        changed = []
        for name in self.example.keys() & other.keys():
            site = self.example[name]
            before, after = site["value"], other[name]["value"]
            if not is_computed(site):
                before, after = site["fn"].log_prob(before), other[name]["fn"].log_prob(before)
            if not torch.allclose(before, after, rtol=0, atol=0, equal_nan=True):
                changed.append(name)
        return changed

    def readers(self, variables: Collection[str]) -> list[str]:
        """Those of `x` and the latents that read any of these, in the order of the program."""
        names = [name for name, read in self.reads.items() if read.intersection(variables)]
        return [name for name in names if not is_computed(self.example[name])]

    def require(self, given: Collection[str], sites: Collection[str]) -> None:
        """Refuse to go on if one of `sites` would read the stand-in of a column."""
        for column in sorted(set(self.needed).difference(given)):
            for name, read in self.reads.items():
                if column in read and name in sites:
                    raise InputError(f"The site {name!r} reads the column {column!r}. Pass it in extra.")

    def require_all(self, given: Values) -> None:
        """Refuse to go on unless `x` and all latents can be drawn from what is `given`, with its gaps."""
        if lacking := set(self.needed).difference(given):
            self.require(given, self.readers(lacking))
        for column in self.stand_ins.columns:
            if column not in given or not given[column].isnan().any():
                continue
            missing = torch.nan * self.stand_ins.examples()[column]
            sites = self.tried({column: missing}, at(values_of(self.example)))
            for name, site in self.example.items():
                if not is_computed(site) and sites[name]["fn"].log_prob(site["value"]).isnan().any():
                    raise InputError(
                        f"extra[{column!r}] has missing values, and the site {name!r} reads it. "
                        "Fill them in, or let the story replace them, as with torch.nan_to_num."
                    )


def at(values: Values) -> Choice:
    """The choice that gives these sites these values."""
    return lambda site: values.get(site["name"])


def values_of(sites: Sites) -> dict[str, Tensor]:
    """Each site's value."""
    return {name: site["value"] for name, site in sites.items()}


def is_computed(site: Site) -> bool:
    """Whether a site comes from `pyro.deterministic`."""
    return bool(site["infer"].get("_deterministic"))


def in_words(variable: str) -> str:
    """How a message names `d`, `y` or a column."""
    return {"d": "the domain", "y": "the class"}.get(variable, f"the column {variable!r}")


def of_rows(sites: Sites, n: int = TRIED_ROWS) -> list[str]:
    """The sites in the plate "rows", or else in any plate of `n` rows. The others are shared by all rows."""
    frames = [(name, frame) for name, site in sites.items() for frame in site["cond_indep_stack"]]
    named = [name for name, frame in frames if frame.name == "rows"]
    return named or [name for name, frame in frames if frame.dim == -1 and frame.size == n]


def row_latents(sites: Sites, n: int = TRIED_ROWS) -> dict[str, Site]:
    """The latents that each of `n` rows has, apart from its class and its domain."""
    names = [name for name in of_rows(sites, n) if name not in ("d", "y")]
    return {name: sites[name] for name in names if is_latent(sites[name])}
