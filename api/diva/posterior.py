"""What DIVA's guide says of rows: the centres of their latents, draws of them, and their class."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.base.parts import Assembled
from unbraid.data.errors import InputError
from unbraid.diva.running import Program, Setting, Values, at, differing, in_words, is_latent, of_rows
from unbraid.guides import DIVAGuide
from unbraid.inference.draws import Steer, at_centre, mean
from unbraid.inference.programs import dry_run
from unbraid.inference.types import Site


@dataclass(frozen=True)
class Draws:
    """Draws of the rows' `latents` with their `log_q`, and the `p_y` and `y` of a guide that has them.

    Each tensor starts with `(draws, rows)`.
    """

    latents: dict[str, Tensor]
    log_q: dict[str, Tensor]
    classes: dict[str, Tensor]


class Posterior:
    """A fitted guide. Its methods take a bounded number of rows, inside `draws.reading`."""

    def __init__(self, guide: Assembled, setting: Setting) -> None:
        self.guide = guide
        self.setting = setting
        self.program = Program(guide, guide.propose, setting)

    def sites(self, x: Tensor, columns: Values | None = None) -> dict[str, Site]:
        """The sites of the rows' latents. Each has its centre as its value, given the centres before it."""
        self._require(columns or {})
        sites = self.program.run(x, columns or {}, at_centre)
        return {name: sites[name] for name in row_latents(sites, len(x))}

    def centres(self, x: Tensor, columns: Values | None = None) -> dict[str, Tensor]:
        """The values of `sites`."""
        return {name: site["value"] for name, site in self.sites(x, columns).items()}

    def class_latent(self, x: Tensor) -> Tensor:
        """The centre of `z_y`."""
        if self.guide.direct:
            return mean(self.guide.encoder_y(x))
        with poutine.block(), Steer(at_centre):
            return self.guide.class_latent(**self.program.batch(x, {}))

    def classify(self, x: Tensor) -> dict[str, Tensor]:
        """log q(y | z_y) at the centre of `z_y`, and that centre."""
        if not self.guide.direct:
            self._require((), only="z_y")
        z_y = self.class_latent(x)
        return {"y": self.guide.classifier_y(z_y).logits, "z_y": z_y}

    def likeliest_domain(self, x: Tensor, /, **columns: Tensor) -> dict[str, Tensor]:
        """The mode of q(d | z_d) at the centre of `z_d`."""
        unknown = torch.zeros(len(x), dtype=torch.bool, device=x.device)
        sites = self.program.run(x, columns | {"labelled": None, "located": unknown}, at_centre, until="d")
        return {"d": sites["d"]["value"]}

    @cached_property
    def shared(self) -> dict[str, Tensor]:
        """The centre of each latent that all rows share."""
        return {name: site["value"] for name, site in self.shared_sites.items()}

    def draw(self, k: int, x: Tensor, given: Values, shared: Callable[[int], Values]) -> Draws:
        """`k` draws for each row. `shared` gives the values that the shared latents have in each."""
        self._require(given)
        if self._independent:  # the encoders need to run only once
            hidden = list(self.shared)
            draws = pyro.plate("draws", k, dim=-2, device=x.device)
            with draws, poutine.block(hide_fn=lambda site: site["name"] in hidden):
                return self._read(self.program.run(x, given), len(x))
        runs = [self._read(self.program.run(x, given, at(shared(draw))), len(x)) for draw in range(k)]
        latents = stacked([run.latents for run in runs])
        return Draws(latents, stacked([run.log_q for run in runs]), stacked([run.classes for run in runs]))

    def _read(self, sites: Mapping[str, Site], n: int) -> Draws:
        latents = {name: sites[name]["value"] for name in row_latents(sites, n)}
        log_q = {name: sites[name]["fn"].log_prob(value) for name, value in latents.items()}
        classes = {}
        if self.program.draws_class and "y" in sites and self.setting.sizes["y"] > 1:
            classes = {"p_y": sites["y"]["fn"].probs, "y": sites["y"]["value"]}
        return Draws(latents, log_q, classes)

    def draw_shared(self, k: int) -> dict[str, Tensor]:
        """`k` draws of each latent that all rows share."""
        if self._independent or not self.shared:
            return {name: site["fn"].sample((k,)) for name, site in self.shared_sites.items()}
        runs = (self.program.run(self.setting.blank(2), {}) for _ in range(k))
        return stacked([{name: sites[name]["value"] for name in self.shared} for sites in runs])

    @cached_property
    def shared_sites(self) -> dict[str, Site]:
        """The sites of the latents that all rows share."""
        if self.guide.is_stock() and not self.guide.supplied:
            return {}
        with dry_run(self.guide), poutine.block():
            sites = self.program.run(self.setting.blank(2), {}, at_centre)
        others = {*of_rows(sites, 2), "y"}
        return {name: site for name, site in sites.items() if is_latent(site) and name not in others}

    @cached_property
    def _independent(self) -> bool:
        """Whether `forward` is the stock one, and none of the latents in `latents` reads another."""
        if type(self.guide).forward is not DIVAGuide.forward:
            return False
        if self.guide.is_stock():
            return True
        with dry_run(self.guide), poutine.block():
            first, second = (self.program.run(self.setting.blank(2), {}) for _ in range(2))
        own = [name for name in row_latents(first, 2) if not first[name]["infer"].get("supplied")]
        return not differing({name: first[name] for name in own}, second)

    def _require(self, given: Collection[str], only: str | None = None) -> None:
        """Refuse to go on if a latent, or the one named `only`, would be read from a stand-in."""
        if self.guide.is_stock():
            return
        for variable in {"d", "y", *self.program.needed}.difference(given):
            for name in self.program.readers([variable]):
                if name not in ("d", "y") and only in (None, name):
                    raise InputError(
                        f"The guide reads {in_words(variable)} for {name!r}, but this answer has only x. "
                        "Let the guide do without it, as with a default of None for a column."
                    )


def row_latents(sites: Mapping[str, Site], n: int) -> list[str]:
    """The latents that each of `n` rows has, apart from its class and its domain."""
    return [name for name in of_rows(sites, n) if is_latent(sites[name]) and name not in ("d", "y")]


def stacked(runs: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The values of several runs, along a new first axis."""
    return {name: torch.stack([run[name] for run in runs]) for name in runs[0]}
