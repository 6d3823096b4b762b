"""Running models and guides whose parameters live in modules, and not in Pyro's global store."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain

import pyro
import torch
from pyro import poutine
from pyro.nn import PyroModule
from torch import nn

from unbraid.data.errors import InputError
from unbraid.inference.devices import GLOBAL_STATE
from unbraid.inference.types import Batch, Program, Site


def modules_of(*programs: Program) -> nn.ModuleList:
    """Those of `programs` that are modules. A plain function owns no parameters."""
    return nn.ModuleList(program for program in programs if isinstance(program, nn.Module))


@contextmanager
def own_parameters(*programs: Program) -> Iterator[None]:
    """Run `programs` on the parameters that they own, and on the device that holds those.

    This turns on Pyro's `module_local_params`, also for a `PyroModule` that was built while it was off.
    """
    modules = modules_of(*programs)
    for module in modules.modules():
        if isinstance(module, PyroModule):  # Pyro adds this in the constructor only, and fails without it
            vars(vars(module)["_pyro_context"]).setdefault("param_state", {"params": {}, "constraints": {}})
    # A default device lets a part such as `dist.StudentT(3.0)` run on a GPU, but slows every operation down.
    tensor = next(chain(modules.parameters(), modules.buffers()), None)
    device = nullcontext() if tensor is None or tensor.is_cpu else tensor.device
    with GLOBAL_STATE, pyro.settings.context(module_local_params=True), device:
        yield


def refuse_stored(names: list[str]) -> None:
    """Refuse the parameters that a program has put into Pyro's global store."""
    for name in names:
        raise InputError(
            f"{name!r} lives in Pyro's global parameter store, so it would not be trained or saved. "
            "Make it an nn.Parameter of the model, the guide or one of their parts."
        )


@contextmanager
def dry_run(module: nn.Module) -> Iterator[None]:
    """Afterwards the random state and `module`'s buffers, such as BatchNorm's, are as they were."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers() if not nn.parameter.is_lazy(buffer)]
    with torch.random.fork_rng({p.device for p in module.parameters() if p.is_cuda}):
        try:
            yield
        finally:
            for buffer, before in buffers:
                buffer.data.copy_(before)


def sample_sites(trace: poutine.Trace) -> Iterator[tuple[str, Site]]:
    """A trace's sample sites, without the ones that plates add."""
    for name, site in trace.nodes.items():
        if site["type"] == "sample" and not poutine.util.site_is_subsample(site):
            yield name, site


def is_latent(site: Site) -> bool:
    """Whether a site is neither observed nor a guide's auxiliary variable."""
    return not site["is_observed"] and not site["infer"].get("is_auxiliary")


def traces(model: Program, guide: Program, batch: Batch) -> tuple[poutine.Trace, poutine.Trace]:
    """Run the guide, and then the model on the guide's draws. Returns the model's trace and the guide's."""
    guide_trace = poutine.trace(guide).get_trace(**batch)
    return poutine.trace(poutine.replay(model, guide_trace)).get_trace(**batch), guide_trace


def plate_nesting(*runs: poutine.Trace) -> int:
    """How many dimensions the plates of these runs take up, and at least 1."""
    frames = [frame for run in runs for _, site in sample_sites(run) for frame in site["cond_indep_stack"]]
    return max([1, *(-frame.dim for frame in frames if frame.vectorized)])
