"""Running DIVA's model or guide under handlers, and finding out by experiment what its sites read."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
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
from unbraid.inference.draws import Choice, steered
from unbraid.inference.programs import dry_run
from unbraid.inference.types import Batch, Site

Values = Mapping[str, Tensor]
_TRIED_ROWS = 16


@dataclass(frozen=True)
class Setting:
    """What a batch can be made from without data: the paper's `weights`, and two values of each column."""

    spec: DIVASpec
    weights: Mapping[str, float]
    columns: Values
    device: torch.device

    @property
    def sizes(self) -> dict[str, int]:
        """How many domains and classes there are."""
        return {"d": self.spec.n_domains, "y": len(self.spec.class_probs)}

    def blank(self, n: int) -> Tensor:
        """`n` rows of zeros, for a run in which the value of `x` does not matter."""
        return torch.zeros(n, *self.spec.shape, device=self.device)

    def examples(self, n: int, turn: int = 0) -> dict[str, Tensor]:
        """`d`, `y` and each column for `n` rows. In the next `turn`, each row has other values."""
        steps = torch.arange(n, device=self.device) + turn
        found = {name: steps % size for name, size in self.sizes.items()}
        return found | {name: pair[steps % 2] for name, pair in self.columns.items()}


class Program:
    """A model or a guide. Its runs take a `given` with any of `d`, `y` and the columns.

    What is not given gets a stand-in, unless the program has a default for it. So an answer first makes sure,
    with `require`, that it does not depend on one.

    Args:
        module: The model or the guide.
        call: What runs it on a batch, without any added term.
    """

    def __init__(self, module: Assembled, call: Callable[..., object], setting: Setting) -> None:
        self.module = module
        self.call = call
        self.setting = setting
        parameters = [*inspect.signature(module.latents).parameters.values()]
        parameters += inspect.signature(module.forward).parameters.values()
        optional = {parameter.name for parameter in parameters if parameter.default is not parameter.empty}
        optional -= {parameter.name for parameter in parameters if parameter.default is parameter.empty}
        self._n_tried = min(max(3, *setting.sizes.values()), _TRIED_ROWS)
        self.needed = [name for name in setting.columns if name not in optional]
        self.named = {parameter.name for parameter in parameters}

    def batch(self, x: Tensor, given: Mapping[str, Any]) -> Batch:
        """The keywords for these rows, in the form that training has."""
        examples = self.setting.examples(len(x))
        stand_ins = {name: examples[name] for name in ("d", "y", *self.needed)}
        return {
            "x": x,
            "labelled": None,
            "share": x.new_ones(len(x)),
            **self.setting.weights,
            **stand_ins,
            **given,
        }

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
            if self.draws_class:
                self.call(**batch | {"y": None})
            else:
                prior = Categorical(x.new_tensor(self.setting.spec.class_probs)).expand([len(x)])
                self.call(**batch | {"y": pyro.sample("y", prior)})

        def with_class(site: Site) -> Tensor | None:
            if site["name"] == "y" and "y" in given:
                return given["y"]
            return choose(site) if choose else None

        return steered(program, with_class, until)

    @cached_property
    def draws_class(self) -> bool:
        """Whether the program takes `y=None` and then samples "y". One for labelled rows alone need not."""
        batch = self.batch(self.setting.blank(2), {}) | {"y": None}
        try:
            with dry_run(self.module), poutine.block():
                return "y" in steered(lambda: self.call(**batch), until="y")
        except (AttributeError, IndexError, RuntimeError, TypeError):  # any other fault shows in the next run
            return False

    @cached_property
    def reads(self) -> dict[str, set[str]]:
        """For `x` and each latent, which of `d`, `y` and the columns change its density."""
        return {name: read for name, read in self._reads.items() if name not in self.computed}

    @cached_property
    def computed(self) -> list[str]:
        """The sites of `pyro.deterministic`, in the order of the program."""
        return [name for name, site in self._tried.items() if site["infer"].get("_deterministic")]

    @cached_property
    def _tried(self) -> dict[str, Site]:
        """`x`, the latents and the deterministic sites in a run on made-up rows."""
        with dry_run(self.module), poutine.block():
            sites = self.run(self.setting.blank(self._n_tried), self.setting.examples(self._n_tried))
            if "x" in sites:
                sites["x"]["value"] = sites["x"]["fn"].sample()
        kept = {"x", *(name for name, site in sites.items() if site["infer"].get("_deterministic"))}
        return {name: site for name, site in sites.items() if name in kept or is_latent(site)}

    @cached_property
    def _reads(self) -> dict[str, set[str]]:
        reads: dict[str, set[str]] = {name: set() for name in self._tried}
        for variable, other in self.setting.examples(self._n_tried, turn=1).items():
            with self._trying({variable: other}) as changed:
                moved = [n for n in self.computed if not changed[n]["value"].equal(self._tried[n]["value"])]
                for name in differing(self._tried, changed) + moved:
                    reads[name].add(variable)
        return reads

    @contextmanager
    def _trying(self, changes: Values) -> Iterator[dict[str, Site]]:
        """The run of `_tried` again, with the same latents but other `d`, `y` or columns."""
        values = {name: site["value"] for name, site in self._tried.items()}
        given = {**self.setting.examples(self._n_tried), **changes}
        with dry_run(self.module), poutine.block(), pyro.validation_enabled(False):
            yield self.run(self.setting.blank(self._n_tried), given, at(values))

    def readers(self, variables: Collection[str]) -> list[str]:
        """The sites that read any of these, in the order of the program."""
        return [name for name, read in self.reads.items() if read.intersection(variables)]

    def require(self, given: Collection[str], sites: Collection[str]) -> None:
        """Refuse to go on if one of `sites` would read the stand-in of a column."""
        for column in sorted(set(self.needed).difference(given)):
            for name, read in self._reads.items():
                if column in read and name in sites:
                    raise InputError(f"The site {name!r} reads the column {column!r}. Pass it in extra.")

    def require_all(self, given: Values) -> None:
        """Refuse to go on unless `x` and all latents can be drawn from what is `given`."""
        self.require(given, self.reads)
        self.check_missing(
            [name for name in self.setting.columns if name in given and given[name].isnan().any()]
        )

    def check_missing(self, columns: Collection[str]) -> None:
        """Refuse missing values in these columns, unless the program deals with them."""
        for column in columns:
            missing = torch.nan * self.setting.examples(self._n_tried)[column]
            with self._trying({column: missing}) as sites:
                for name in self.reads:
                    if sites[name]["fn"].log_prob(self._tried[name]["value"]).isnan().any():
                        raise InputError(
                            f"extra[{column!r}] has missing values, and the site {name!r} reads it. "
                            "Fill them in, or let the story replace them, as with torch.nan_to_num."
                        )


def at(values: Values) -> Choice:
    """The choice that gives these sites these values."""
    return lambda site: values.get(site["name"])


def in_words(variable: str) -> str:
    """How a message names `d`, `y` or a column."""
    return {"d": "the domain", "y": "the class"}.get(variable, f"the column {variable!r}")


def is_latent(site: Site) -> bool:
    """Whether a site is neither observed nor a term of the loss alone."""
    return not site["is_observed"] and not site["infer"].get("is_auxiliary")


def differing(first: Mapping[str, Site], second: Mapping[str, Site]) -> list[str]:
    """The sites whose value in the `first` run has another density in the `second`."""
    found = []
    for name in first.keys() & second.keys():
        densities = [run[name]["fn"].log_prob(first[name]["value"]) for run in (first, second)]
        if not torch.allclose(densities[0], densities[1], rtol=0, atol=0, equal_nan=True):
            found.append(name)
    return found


def of_rows(sites: Mapping[str, Site], n: int) -> list[str]:
    """The sites in the plate "rows", or else in any plate of `n` rows. The others are shared by all rows."""
    frames = [(name, frame) for name, site in sites.items() for frame in site["cond_indep_stack"]]
    named = [name for name, frame in frames if frame.name == "rows"]
    return named or [name for name, frame in frames if frame.dim == -1 and frame.size == n]
