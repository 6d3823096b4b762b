"""What DIVA says of rows. Every answer runs the model's `forward` and the guide, under Pyro's handlers."""

import itertools
import math
from collections.abc import Callable, Collection
from functools import cached_property

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import biject_to

from unbraid.base.parts import Assembled
from unbraid.data.errors import InputError
from unbraid.diva.posterior import Posterior
from unbraid.diva.tracing import Program, Sites, StandIns, Values, at, in_words, row_latents, values_of
from unbraid.guides.supplied import base_support
from unbraid.inference.draws import centre, is_discrete, mean, mean_and_std
from unbraid.inference.evidence import log_density
from unbraid.inference.types import Site
from unbraid.models import DIVAModel

Read = Callable[[TorchDistribution], Tensor]


class Story:
    """A fitted model with its guide. Its methods take a bounded number of rows, inside `draws.reading`.

    Rows that it makes come back as their latents and their `x`, which `read` takes from the likelihood.
    A latent that all rows share stays at the centre of its posterior.
    """

    def __init__(self, model: Assembled, guide: Assembled, stand_ins: StandIns) -> None:
        self.stand_ins = stand_ins
        self.model = Program(model, model, stand_ins)
        self.posterior = Posterior(guide, stand_ins)
        self._is_stock = type(model) is DIVAModel and guide.is_stock() and not guide.supplied
        self._priors: dict[tuple, Sites] = {}

    def run(self, x: Tensor, given: Values, latents: Values, until: str | None = None) -> dict[str, Site]:
        """The story's sites at these `latents`."""
        return self.model.run(x, given, at({**values_of(self.posterior.shared), **latents}), until)

    def sample(self, read: Read, blank: Tensor, /, **given: Tensor) -> Values:
        """As many new rows as are `blank`. Their `d` and `y` are drawn, unless they are `given`."""
        self.model.require_all(given)
        n = len(blank)
        # Both are drawn even if they are given, so that a seed gives the same rows in every class and domain.
        d = torch.randint(self.stand_ins.sizes["d"], (n,), device=blank.device)
        chance = torch.rand(n, 1, dtype=torch.float64, device=blank.device)
        shared = values_of(self.posterior.shared)

        def choose(site: Site) -> Tensor | None:
            if site["name"] == "y":
                return (site["fn"].probs.cumsum(-1)[..., :-1] < chance).sum(-1)
            return shared.get(site["name"])

        sites = self.model.run(blank, {"d": d, **given}, choose)
        return values_of(row_latents(sites, n)) | {"x": read(sites["x"]["fn"])}

    def decode(self, read: Read, blank: Tensor, /, **latents: Tensor) -> Values:
        """The rows that these `latents` make, in their likeliest class and domain if `x` reads those."""
        for column in self.model.reads["x"].intersection(self.model.needed):
            raise InputError(f"x reads the column {column!r}, which decode lacks. Use swap or sample.")
        latents = {name: z.to(self.model.example[name]["value"].dtype) for name, z in latents.items()}
        given = self.likeliest(blank, latents, {}) if self.model.reads["x"] & {"d", "y"} else {}
        return {"x": read(self.run(blank, given, latents, "x")["x"]["fn"])}

    def swap(self, reset: Collection[str], x: Tensor, /, **changes: Tensor) -> Values:
        """The rows `x` as they would be under `changes` to their `d`, `y` or columns.

        Each latent keeps its own noise, which is how far it lies from the centre of its prior in the row's
        likeliest class and domain. A row's own value of a column is unknown, so a latent that reads a changed
        column has no such noise, and goes to the centre of its new prior. So do the latents in `reset`.
        """
        self._check_read(changes)
        self.model.require(changes, {"x", *self.model.readers(changes)} - {"y"})
        columns = {name: changes[name] for name in changes if name not in ("d", "y")}
        for name, column in columns.items():
            if not column.isfinite().all():
                raise InputError(f"extra[{name!r}] has a missing or infinite value. Give the value to set.")
        reset = {*reset, *self.model.readers(columns)}
        latents = values_of(self.posterior.sites(x))
        own = columns | self.likeliest(x, latents, columns)
        before = self.run(x, own, latents, self._last(latents))
        shared = values_of(self.posterior.shared)

        def choose(site: Site) -> Tensor | None:
            name = site["name"]
            if name not in latents:
                return shared.get(name)
            if name in reset:
                return centre(site["fn"])
            return carried_over(latents[name], before[name]["fn"], site["fn"])

        sites = self.model.run(x, own | changes, choose)
        return values_of(row_latents(sites, len(x))) | {"x": mean(sites["x"]["fn"])}

    def _check_read(self, names: Collection[str]) -> None:
        """Refuse to set what the story does not read, since that would change nothing."""
        # A row keeps its class, whatever the class's prior reads.
        read = [name for name in sorted(self.stand_ins.examples()) if {*self.model.readers([name])} - {"y"}]
        for name in names:
            if self.stand_ins.sizes.get(name) != 1 and name not in read:
                raise InputError(
                    f"Neither a latent's prior nor the likelihood reads {in_words(name)}, so a swap "
                    f"of it would change nothing. They read {' and '.join(map(in_words, read)) or 'nothing'}."
                )

    def likeliest(self, x: Tensor, latents: Values, columns: Values) -> dict[str, Tensor]:
        """The `d` and `y` under which the story finds each row's `latents` likeliest."""
        found: dict[str, Tensor] = {}
        unused = {"x"}
        if self.model.reads.get("y", set()).intersection(self.model.needed).difference(columns):
            unused.add("y")  # its prior would read a stand-in
        for variables, sites in self._unknowns.items():
            table = self._log_joint(x, latents, columns, variables, [s for s in sites if s not in unused])
            sizes = [self.stand_ins.sizes[name] for name in variables]
            found |= dict(zip(variables, torch.unravel_index(table.argmax(0), sizes), strict=True))
        return found

    def log_weights(self, draws: int, x: Tensor, /, **columns: Tensor) -> tuple[Tensor, TorchDistribution]:
        """log p(x, z) - log q(z | x) for draws of z, as `(draws, rows)`, and p(x | z).

        The class is summed out under its prior, and the fitted domains with equal weights.
        """
        self.model.require_all(columns)
        shared = {name: z.expand(draws, *z.shape) for name, z in values_of(self.posterior.shared).items()}
        drawn, log_q = self.posterior.draw(draws, x, columns, shared)
        # The draws become further rows, so that no story has to broadcast over them.
        latents = {name: drawn[name].flatten(0, 1) for name in log_q}
        columns = {name: torch.cat([column] * draws) for name, column in columns.items()}
        x = torch.cat([x] * draws)
        sites = self.run(x, columns, latents)
        counted = [name for name in latents if name in sites]
        summed = {name for names in self._unknowns.values() for name in names}
        log_p = log_density(sites[name] for name in (*counted, "x") if name not in summed)
        for variables, names in self._unknowns.items():
            log_p = log_p + self._log_joint(x, latents, columns, variables, names).logsumexp(0)
        log_p = log_p.view(draws, -1) - math.log(self.stand_ins.sizes["d"])
        return log_p - sum(log_q[name] for name in counted), sites["x"]["fn"]

    def _last(self, names: Collection[str]) -> str | None:
        """The one of these sites that the story reaches last. A run that ends there may spare the decoder."""
        return next((name for name in reversed(self.model.reads) if name in names), None)

    @cached_property
    def _unknowns(self) -> dict[tuple[str, ...], list[str]]:
        """The domain and the class, each with the sites that it bears on, and apart if they can be."""
        of_domain = self.model.readers(["d"])
        of_class = ["y", *self.model.readers(["y"])]
        if set(of_domain) & set(of_class):
            return {("d", "y"): list(dict.fromkeys(of_domain + of_class))}
        return {("d",): of_domain, ("y",): of_class}

    def _log_joint(
        self, x: Tensor, latents: Values, columns: Values, variables: tuple[str, ...], names: list[str]
    ) -> Tensor:
        """The log density of the sites `names` for each setting of `variables`, as `(settings, rows)`."""
        names = [name for name in names if name in latents or name in ("x", "y")]
        settings = list(itertools.product(*(range(self.stand_ins.sizes[name]) for name in variables)))
        table = x.new_zeros(len(settings), len(x))
        for position, values in enumerate(settings if names else ()):
            setting = {"y": 0} | dict(zip(variables, values, strict=True))
            if self._is_stock and not columns:  # all rows have the same priors, so one row shows them
                if (variables, values) not in self._priors:
                    first = {name: z[:1] for name, z in latents.items()}
                    self._priors[variables, values] = self._run_in(setting, x[:1], {}, first, names)
                sites = self._priors[variables, values]
            else:
                sites = self._run_in(setting, x, columns, latents, names)
            for name in names:
                table[position] += sites[name]["fn"].log_prob(latents.get(name, sites[name]["value"]))
        return table

    def _run_in(
        self, setting: dict[str, int], x: Tensor, columns: Values, latents: Values, names: list[str]
    ) -> Sites:
        """The story as far as the sites `names`, with all rows in one class or domain."""
        given = {name: torch.full((len(x),), value, device=x.device) for name, value in setting.items()}
        return self.run(x, {**columns, **given}, latents, self._last(names))


def carried_over(value: Tensor, old: TorchDistribution, new: TorchDistribution) -> Tensor:
    """What the noise that made `value` under the prior `old` makes under the prior `new`."""
    same = old.log_prob(value) == new.log_prob(value)
    if same.all():
        return value
    if is_discrete(new):
        moved = centre(new)
    elif base_support(new) is constraints.real:
        stretch = mean_and_std(new)[1] / mean_and_std(old)[1]
        moved = centre(new) + stretch.nan_to_num(1.0) * (value - centre(old))  # heavy tails have no variance
    else:
        from_old = biject_to(old.support).inv
        onto_new = biject_to(new.support)
        moved = onto_new(onto_new.inv(centre(new)) + from_old(value) - from_old(centre(old)))
    return torch.where(same.view(same.shape + (1,) * new.event_dim), value, moved)
