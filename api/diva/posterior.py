"""What DIVA's guide says of rows: the centres of their latents, draws of them, and their class."""

from collections.abc import Collection
from functools import cached_property

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.base.parts import Assembled
from unbraid.data.errors import InputError
from unbraid.diva.tracing import (
    Program,
    Sites,
    StandIns,
    Values,
    at,
    in_words,
    of_rows,
    row_latents,
    values_of,
)
from unbraid.guides import DIVAGuide
from unbraid.inference.draws import Steer, at_centre, density, mean, stacked
from unbraid.inference.programs import is_latent
from unbraid.inference.types import Site


class Posterior:
    """A fitted guide. Its methods take a bounded number of rows, inside `draws.reading`."""

    def __init__(self, guide: Assembled, stand_ins: StandIns) -> None:
        self.guide = guide
        self.program = Program(guide, guide.propose, stand_ins)

    def sites(self, x: Tensor, columns: Values | None = None) -> dict[str, Site]:
        """The sites of the rows' latents. Each has its centre as its value, given the centres before it."""
        self._require(columns or {})
        return row_latents(self.program.run(x, columns or {}, at_centre), len(x))

    def class_latent(self, x: Tensor) -> Tensor:
        """The centre of `z_y`."""
        if self.guide.direct:
            return mean(self.guide.encoder_y(x))
        with poutine.block(), Steer(at_centre):
            return self.guide.class_latent(x, **self.program.batch(x, {}))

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
    def shared(self) -> Sites:
        """The sites of the latents that all rows share, each with its centre as its value."""
        if self.guide.is_stock() and not self.guide.supplied:
            return {}
        sites = self.program.tried({}, at_centre)
        others = {*of_rows(sites), "y"}
        return {name: site for name, site in sites.items() if is_latent(site) and name not in others}

    def draw_shared(self, k: int) -> dict[str, Tensor]:
        """`k` draws of each latent that all rows share."""
        if self._independent or not self.shared:
            return {name: site["fn"].sample((k,)) for name, site in self.shared.items()}
        runs = (self.program.run(self.program.stand_ins.blank(2), {}) for _ in range(k))
        return stacked([{name: sites[name]["value"] for name in self.shared} for sites in runs])

    def draw(self, k: int, x: Tensor, given: Values, shared: Values) -> tuple[Values, Values]:
        """`k` draws for each row, where the `shared` latents have `k` values each.

        Returns:
            The latents with the `y` and `p_y` of a guide that has them, and each latent's log q. All start
            with `(k, rows)`.
        """
        self._require(given)
        if self._independent:  # the encoders need to run only once
            hidden = list(self.shared)
            draws = pyro.plate("draws", k, dim=-2, device=x.device)
            with draws, poutine.block(hide_fn=lambda site: site["name"] in hidden):
                return self._drawn(self.program.run(x, given), len(x))
        runs = [self._drawn(self.program.run(x, given, at(nth(shared, draw))), len(x)) for draw in range(k)]
        return stacked([values for values, _ in runs]), stacked([log_q for _, log_q in runs])

    def _drawn(self, sites: Sites, n: int) -> tuple[Values, Values]:
        latents = row_latents(sites, n)
        values = values_of(latents)
        if self.program.draws_class and "y" in sites and self.program.stand_ins.sizes["y"] > 1:
            values |= {"p_y": sites["y"]["fn"].probs, "y": sites["y"]["value"]}
        return values, {name: density(site) for name, site in latents.items()}

    @cached_property
    def _independent(self) -> bool:
        """Whether `forward` is the stock one, and none of the latents in `latents` reads another."""
        if type(self.guide).forward is not DIVAGuide.forward:
            return False
        if self.guide.is_stock():
            return True
        latents = row_latents(self.program.example)
        changed = latents.keys() & self.program.changed_in(self.program.tried({}, seed=1))
        return all(latents[name]["infer"].get("supplied") for name in changed)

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


def nth(runs: Values, index: int) -> dict[str, Tensor]:
    """One of the runs that were `stacked`."""
    return {name: values[index] for name, values in runs.items()}
