"""What a trial run shows of a user's own DIVA: the guide that it lacks, and what it cannot train on."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import pyro
import torch
from torch import Tensor

from unbraid import networks
from unbraid.base.architectures import features
from unbraid.base.parts import Assembled
from unbraid.data.errors import InputError, warn
from unbraid.diva.tracing import TRIED_ROWS, Program, StandIns, Values, of_rows
from unbraid.guides.diva import DIVAGuide
from unbraid.guides.supplied import SHARED, MissingSite, base_support, suits
from unbraid.guides.supplied_diva import SuppliedDIVAGuide
from unbraid.inference import draws, seeded
from unbraid.inference.programs import is_latent
from unbraid.inference.svi.checks import explained
from unbraid.models import DIVAModel
from unbraid.models.diva.keywords import columns_by_part, for_forward


class Trial:
    """A model and its guide, run on made-up rows. That gives their lazy layers their sizes.

    Attributes:
        told, proposed: The sites of the story, and those of the guide as it was written.
    """

    def __init__(self, model: Assembled, guide: Assembled, stand_ins: StandIns) -> None:
        self.model = model
        self.guide = guide
        self.stand_ins = stand_ins
        self.story = Program(model, model, stand_ins)
        as_written = Program(
            guide, lambda **batch: guide.forward(**for_forward(guide.forward, batch)), stand_ins
        )
        with self._running():
            self.x = torch.rand_like(stand_ins.blank())
            weights = {"share": self.x.new_full((TRIED_ROWS,), 2.0), "beta": 3.0}  # each shows in a scale
            self.batch = {**stand_ins.examples(), **weights, "labelled": None}
            self.told = self.story.run(self.x, self.batch)
            self.proposed = as_written.run(self.x, self.batch)
        if "x" not in self.told:
            raise InputError("The story must observe the rows at a site named 'x'.")

    @contextmanager
    def _running(self) -> Iterator[None]:
        with (
            explained(),
            _slips_explained(self.stand_ins.sizes),
            draws.reading(self.model, self.guide, device=self.stand_ins.device),
            pyro.validation_enabled(False),
            pyro.get_param_store().scope(),
        ):
            yield

    def check_data(self, columns: Values, unlabelled: bool, unlocated: bool) -> None:
        """Refuse unknown values that the story cannot take, and warn of a column that nothing can read."""
        unknown = torch.zeros(TRIED_ROWS, dtype=torch.bool, device=self.stand_ins.device)
        with self._running():
            for some, name, mask in ((unlabelled, "y", "labelled"), (unlocated, "d", "located")):
                if some and name not in self.story.run(self.x, self.batch | {mask: unknown}):
                    raise InputError(
                        f"Some rows have no {name!r}, and the story does not sample it for them. "
                        f"Let its forward take {mask} as DIVAModel.forward does, or leave those rows out."
                    )
            if columns:
                self.story.require_all(columns)
        if (type(self.model).forward, type(self.guide).forward) != (DIVAModel.forward, DIVAGuide.forward):
            return  # another may read any keyword
        readers = [
            *columns_by_part(self.model, columns).values(),
            *columns_by_part(self.guide, columns).values(),
        ]
        for name in set(columns).difference(*readers):
            warn(f"Nothing reads extra[{name!r}]. To use it, give latents a parameter of that name.")

    def complete(self, guide: Assembled, own_guide: bool, own_parts: Collection[str], seed: int) -> None:
        """Give `guide` what the one on trial lacks. One that has it already, as in a warm start, keeps it.

        No site is hidden if it is the user's `own_guide`, or comes from one of their `own_parts`.
        """
        guide.direct = self._is_direct()
        latents = [name for name, site in self.told.items() if is_latent(site)]
        proposed = [name for name, site in self.proposed.items() if is_latent(site)]
        # A story may sample the class of labelled rows too. The guide's site for the others then gives way.
        surplus: list[str] = [name for name in ("d", "y") if name in latents and name not in proposed]
        if not own_guide:
            stock = [name for name in proposed if name.replace("z_", "encoder_") not in own_parts]
            of_a_row = set(latents).intersection(of_rows(self.told))
            for name in stock:
                if name not in of_a_row or not suits(self.proposed[name], self.told[name]):
                    surplus.append(name)
            self._check_scales([name for name in proposed if name in latents and name not in surplus])
        missing = [name for name in latents if name not in proposed or name in surplus]
        if guide.supplied and (list(guide.supplied.sites), guide.supplied.surplus) == (missing, surplus):
            return
        with seeded(self.stand_ins.device, seed, 2):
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

    def _check_scales(self, latents: list[str]) -> None:
        for name in latents:
            scale = self.x.new_ones(()) * self.told[name]["scale"]
            if not torch.allclose(scale, self.proposed[name]["scale"]):
                raise InputError(
                    f"The story must sample {name!r} under poutine.scale(scale=share * beta), as "
                    "DIVAModel.forward does. To give it another weight, use beta or site_weights."
                )

    def _supplied(self, missing: list[str], surplus: list[str]) -> SuppliedDIVAGuide:
        """A guide for the story's sites `missing`. Shared and discrete latents start at their priors."""
        self._check_bounds(missing)
        sites = {name: MissingSite.of(self.told[name], self._level(name)) for name in missing}
        spec = self.stand_ins.spec
        network = None
        if any(site.level != SHARED for site in sites.values()):
            network = features(spec, networks.ThumbnailFeatures)
        guide = SuppliedDIVAGuide(sites, surplus, network, len(spec.class_probs))
        guide.to(self.stand_ins.device, torch.get_default_dtype())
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
        with self._running():
            again = self.story.tried(self.batch | self.stand_ins.examples(turn=1), seed=1)
        for name in missing:
            first, second = (vars(base_support(run[name]["fn"])) for run in (self.told, again))
            if any(isinstance(end, Tensor) and not end.equal(second[key]) for key, end in first.items()):
                raise InputError(
                    f"The bounds of {name!r} are not fixed. Sample it between fixed ones, and rescale it."
                )

    def _by_class(self, name: str, values: Tensor) -> Tensor:
        """The log prior probability of each of a latent's `values` in each class, over a few runs."""
        n = self.stand_ins.sizes["y"]
        blank = self.stand_ins.blank(n)
        given = {**self.stand_ins.examples(n), "labelled": None}
        with self._running():
            priors = [self.story.run(blank, given, until=name)[name]["fn"] for _ in range(20)]
            chances = torch.stack([prior.log_prob(values[:, None]).exp() for prior in priors]).mean(0)
        return chances.T.clamp(min=1e-4).log()

    def _level(self, name: str) -> str:
        site = self.told[name]
        if name not in of_rows(self.told):
            return SHARED
        if len(site["cond_indep_stack"]) > 1:
            raise InputError(f"{name!r} stands in a plate inside that of the rows. Use .to_event(1) instead.")
        return "choice" if draws.is_discrete(site["fn"]) else "row"


@contextmanager
def _slips_explained(sizes: Mapping[str, int]) -> Iterator[None]:
    """Give the remedy for the errors that the commonest slips in a story end in."""
    try:
        yield
    except IndexError as error:
        raise InputError(
            f"A position in the story is out of range ({error}). Check its sizes against the data, "
            f"where y takes {sizes['y']} values and d takes {sizes['d']}."
        ) from error
    except (AttributeError, TypeError) as error:
        if re.search(r"(latents|forward)\(\) missing \d+ required", str(error)):
            raise InputError(
                f"{error}. Give fit each as a column in extra, or pass it on from forward."
            ) from error
        if str(error) == "'NoneType' object has no attribute 'values'":
            raise InputError("latents returned None. Return a dict of the latents by name.") from error
        raise
