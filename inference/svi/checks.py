"""Checks that a model and a guide belong together, made once before training."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch
from pyro import poutine
from torch.distributions import Distribution

from unbraid.data.errors import InputError
from unbraid.inference.programs import (
    is_latent,
    modules_of,
    own_parameters,
    plate_nesting,
    refuse_stored,
    sample_sites,
)
from unbraid.inference.types import Batch, Program, Site

_TO_EVENT = "Mark a vector with .to_event(1), and an image with .to_event(3)."


def check_pair(model: Program, guide: Program, batch: Batch, enumerates: bool = True) -> int:
    """Run both on one batch, and raise an `InputError` naming any site on which they disagree.

    Pyro only warns about most of these, and then optimizes another objective. The run also gives
    lazy layers their sizes and an autoguide its parameters. It leaves both in evaluation mode, and
    returns how deeply their plates nest. `enumerates` says whether the ELBO can sum out a latent.
    """
    modules_of(model, guide).eval()
    with (
        explained(),
        torch.no_grad(),
        pyro.validation_enabled(False),
        own_parameters(model, guide),
        pyro.get_param_store().scope(),
    ):
        guide_trace = poutine.trace(guide).get_trace(**batch)
        proposed = {name: site for name, site in sample_sites(guide_trace) if is_latent(site)}
        checked = poutine.replay(_SiteCheck(proposed, enumerates)(model), guide_trace)
        model_trace = poutine.trace(checked).get_trace(**batch)
        stored = list(pyro.get_param_store().keys())

    latents = {name for name, site in sample_sites(model_trace) if not site["is_observed"]}
    for name in proposed.keys() - latents:
        raise InputError(f"The guide samples {name!r}, which is no latent of the model. Add it there too.")
    for name, site in proposed.items():
        scales = [torch.as_tensor(each["scale"]).double() for each in (site, model_trace.nodes[name])]
        if not torch.allclose(scales[0], scales[1]) and not site["infer"].get("supplied"):
            raise InputError(
                f"Site {name!r} is scaled differently in model and guide. Use one scale for both."
            )
    refuse_stored(stored)
    return plate_nesting(model_trace, guide_trace)


@contextmanager
def explained() -> Iterator[None]:
    """Turn Pyro's error for a site that does not fit its plate into an `InputError` with the remedy."""
    try:
        yield
    except ValueError as error:
        cause = error.__cause__ or error  # Pyro wraps every ValueError in one with a table of shapes
        if isinstance(cause, InputError):
            raise cause from None
        if found := re.match(r"Shape mismatch inside plate.* at site (\S+)", str(cause)):
            raise InputError(f"Site {found[1]!r} does not fit its plate ({cause}). {_TO_EVENT}") from None
        raise


class _SiteCheck(poutine.messenger.Messenger):
    """Compares each latent with the guide's as it is drawn, before a wrong shape can do harm."""

    def __init__(self, proposed: dict[str, Site], enumerates: bool) -> None:
        super().__init__()
        self.proposed = proposed
        self.enumerates = enumerates

    def _pyro_sample(self, msg: Site) -> None:
        name = msg["name"]
        if msg["is_observed"] or poutine.util.site_is_subsample(msg):
            return
        if name not in self.proposed:
            if msg["infer"].get("enumerate"):
                if self.enumerates:
                    return
                raise InputError(f"The model sums out {name!r}, which this elbo cannot. Use TraceEnum_ELBO.")
            raise InputError(f"The model samples {name!r} but the guide does not. Add it to the guide.")
        prior = msg["fn"]
        other = self.proposed[name]
        if other["infer"].get("supplied"):  # it was made from the model's own site
            return
        if (prior.batch_shape, prior.event_shape) != (other["fn"].batch_shape, other["fn"].event_shape):
            raise InputError(
                f"Site {name!r} has {_shapes(prior)} in the model but {_shapes(other['fn'])} in the guide. "
                f"Give both the same size. {_TO_EVENT}"
            )
        if not prior.support.check(other["value"]).all() and other["value"].isfinite().all():
            raise InputError(f"The guide draws {name!r} outside the support of its prior, {prior.support}.")


def _shapes(distribution: Distribution) -> str:
    return f"batch shape {tuple(distribution.batch_shape)} and event shape {tuple(distribution.event_shape)}"
