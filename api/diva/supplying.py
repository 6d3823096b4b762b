"""What a trial run shows of a user's own DIVA: the guide that it lacks, and what it cannot train on."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyro
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.nn.parameter import is_lazy

from unbraid import networks
from unbraid.base.architectures import features
from unbraid.base.parts import Assembled
from unbraid.data.errors import InputError, warn
from unbraid.diva.running import Program, Setting, is_latent, of_rows
from unbraid.guides.diva import DIVAGuide
from unbraid.guides.supplied import SHARED, MatchScales, MissingSite, base_support
from unbraid.guides.supplied_diva import SuppliedDIVAGuide
from unbraid.inference import draws, seeded
from unbraid.inference.obs_mask import ProperObsMask
from unbraid.inference.svi.checks import explained
from unbraid.models import DIVAModel
from unbraid.models.diva.keywords import for_forward, for_part

_ROWS = 7
_SHARE = 2.0
_BETA = 3.0


class Trial:
    """A model and its guide, run on made-up rows. Both stay as they are, and so do their lazy layers.

    Args:
        own_guide: Whether the user wrote the guide, so that none of its sites may be hidden.
        own_parts: The paths of the user's own parts.
    """

    def __init__(
        self,
        model: Assembled,
        guide: Assembled,
        setting: Setting,
        own_guide: bool,
        own_parts: Collection[str],
    ) -> None:
        if any(map(is_lazy, [*model.parameters(), *guide.parameters()])):
            model, guide = copy.deepcopy((model, guide))
        self.model = model
        self.guide = guide
        self.setting = setting
        self.story = Program(model, model, setting)
        self.as_written = Program(guide, self._forward, setting)
        self.own_guide = own_guide
        self.own_parts = own_parts
        with self._running():
            self.x = torch.rand_like(setting.blank(_ROWS))
            weights = {"share": self.x.new_full((_ROWS,), _SHARE), "beta": _BETA}
            self.batch = {**setting.examples(_ROWS), **weights, "labelled": None}
            self.told = self.story.run(self.x, self.batch)
            self.proposed = self.as_written.run(self.x, self.batch)
        if "x" not in self.told:
            raise InputError("The story must observe the rows at a site named 'x'.")

    @contextmanager
    def _running(self, seed: int = 0) -> Iterator[None]:
        with (
            explained(),
            _slips_explained(),
            draws.reading(self.model, self.guide, device=self.setting.device, seed=seed),
            pyro.validation_enabled(False),
            pyro.get_param_store().scope(),
        ):
            yield

    def _forward(self, **batch: object) -> None:
        self.guide.forward(**for_forward(self.guide.forward, batch))

    def complete(self, guide: Assembled, seed: int) -> None:
        """Give the real `guide` what it lacks. One that has it already, as in a warm start, keeps it."""
        guide.direct = self._is_direct()
        missing, surplus = self._unguided()
        if guide.supplied and (list(guide.supplied.sites), guide.supplied.surplus) == (missing, surplus):
            return
        with seeded(self.setting.device, seed, 2):
            guide.supplied = self._supplied(missing, surplus) if missing or surplus else None

    def _is_direct(self) -> bool:
        """Whether the guide's q(z_y | x) is `encoder_y(x)`."""
        if self.guide.is_stock() or "z_y" not in self.proposed or not hasattr(self.guide, "encoder_y"):
            return self.guide.is_stock()
        site = self.proposed["z_y"]
        try:
            with self._running():
                return torch.equal(self.guide.encoder_y(self.x).log_prob(site["value"]), draws.density(site))
        except (RuntimeError, TypeError, ValueError):  # it is made for something other than x
            return False

    def check_unknowns(self, unlabelled: bool, unlocated: bool) -> None:
        """Refuse rows without a class or a domain, if the story has no latent in its place."""
        unknown = torch.zeros(_ROWS, dtype=torch.bool, device=self.setting.device)
        for some, name, mask in ((unlabelled, "y", "labelled"), (unlocated, "d", "located")):
            with self._running():
                if some and name not in self.story.run(self.x, self.batch | {mask: unknown}):
                    raise InputError(
                        f"Some rows have no {name!r}, and the story does not sample it for them. "
                        f"Let its forward take {mask} as DIVAModel.forward does, or leave those rows out."
                    )

    def check_columns(self, columns: Mapping[str, np.ndarray]) -> None:
        """Refuse missing values that the story cannot take, and warn of a column that nothing can read."""
        with self._running():
            self.story.check_missing([name for name, column in columns.items() if np.isnan(column).any()])
        stock_forwards = (DIVAModel.forward, DIVAGuide.forward)
        if (type(self.model).forward, type(self.guide).forward) != stock_forwards:
            return  # another may read any keyword
        named = self.story.named | self.as_written.named
        for name in columns.keys() - named - for_part(self.model.prior_class, columns).keys():
            warn(f"Nothing reads extra[{name!r}]. To use it, give latents a parameter of that name.")

    def _unguided(self) -> tuple[list[str], list[str]]:
        """The story's latents that need a guide, and the guide's sites that do not suit the story."""
        latents = [name for name, site in self.told.items() if is_latent(site)]
        proposed = [name for name, site in self.proposed.items() if is_latent(site)]
        # A story may sample the class of labelled rows too. The guide's site for the others then gives way.
        surplus: list[str] = [name for name in ("d", "y") if name in latents and name not in proposed]
        if not self.own_guide:
            surplus += [name for name in proposed if self._is_surplus(name)]
            self._check_scales([name for name in proposed if name in latents and name not in surplus])
        return [name for name in latents if name not in proposed or name in surplus], surplus

    def _is_surplus(self, name: str) -> bool:
        """Whether the story has no use for this site of a stock encoder, which is Gaussian."""
        if name.replace("z_", "encoder_") in self.own_parts:
            return False
        if name not in self.told or not is_latent(self.told[name]):
            return True
        prior = self.told[name]["fn"]
        return (
            base_support(prior) is not constraints.real or prior.shape() != self.proposed[name]["fn"].shape()
        )

    def _check_scales(self, latents: list[str]) -> None:
        for name in latents:
            if not torch.allclose(
                self.x.new_ones(()) * self.told[name]["scale"], self.proposed[name]["scale"]
            ):
                raise InputError(
                    f"The story must sample {name!r} under poutine.scale(scale=share * beta), as "
                    "DIVAModel.forward does. To give it another weight, use beta or site_weights."
                )

    def _supplied(self, missing: list[str], surplus: list[str]) -> SuppliedDIVAGuide:
        """A guide for the story's sites `missing`. Shared and discrete latents start at their priors."""
        self._check_bounds(missing)
        rows = of_rows(self.told, _ROWS)
        sites = {name: MissingSite.of(self.told[name], self._level(name, name in rows)) for name in missing}
        spec = self.setting.spec
        network = None
        if any(site.level != SHARED for site in sites.values()):
            network = features(spec, networks.ThumbnailFeatures)
        guide = SuppliedDIVAGuide(sites, surplus, network, len(spec.class_probs))
        guide.to(self.setting.device, torch.get_default_dtype())
        for name, site in sites.items():
            if site.level == SHARED and site.values is None:
                guide.start_at(name, self.told[name]["fn"])
            if site.level == "choice" and site.values is not None:
                log_probs = self._by_class(name, site.values)
                guide.start_by_label(name, log_probs, {**self.batch, "x": self.x}, self.proposed)
            if self.told[name]["infer"].get("enumerate") == "parallel":
                guide.parallel.add(name)
        return guide

    def _check_bounds(self, missing: list[str]) -> None:
        """Refuse a latent whose support moves with the data or with another latent."""
        with self._running(seed=1):
            again = self.story.run(self.x, self.batch | self.setting.examples(_ROWS, turn=1))
        for name in missing:
            first, second = (vars(base_support(run[name]["fn"])) for run in (self.told, again))
            if any(
                isinstance(bound, Tensor) and not bound.equal(second[key]) for key, bound in first.items()
            ):
                raise InputError(
                    f"The bounds of {name!r} are not fixed. Sample it between fixed ones, and rescale it."
                )

    def _by_class(self, name: str, values: Tensor) -> Tensor:
        """The log prior probability of each of a latent's `values` in each class, over a few runs."""
        n = self.setting.sizes["y"]
        blank = self.setting.blank(n)
        given = {**self.setting.examples(n), "labelled": None}
        with self._running():
            priors = [self.story.run(blank, given, until=name)[name]["fn"] for _ in range(20)]
            chances = torch.stack([prior.log_prob(values[:, None]).exp() for prior in priors]).mean(0)
        return chances.T.clamp(min=1e-4).log()

    def _level(self, name: str, of_a_row: bool) -> str:
        site = self.told[name]
        if not of_a_row:
            return SHARED
        if len(site["cond_indep_stack"]) > 1:
            raise InputError(f"{name!r} stands in a plate inside that of the rows. Use .to_event(1) instead.")
        return "choice" if draws.is_discrete(site["fn"]) else "row"


@contextmanager
def _slips_explained() -> Iterator[None]:
    """Give the remedy for the errors that the commonest slips in a story end in."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        if re.search(r"(latents|forward)\(\) missing \d+ required", str(error)):
            raise InputError(
                f"{error}. Give fit each as a column in extra, or pass it on from forward."
            ) from error
        if str(error) == "'NoneType' object has no attribute 'values'":
            raise InputError("latents returned None. Return a dict of the latents by name.") from error
        raise


@contextmanager
def with_supplied(guide: Assembled) -> Iterator[None]:
    """The block in which SVI trains `guide`, which may have been supplied with sites."""
    if not getattr(guide, "supplied", None):
        yield
        return
    with MatchScales(), ProperObsMask():
        yield
