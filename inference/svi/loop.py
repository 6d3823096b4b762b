"""The one SVI loop, for any model and guide."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import pyro
import torch
from pyro.infer import ELBO, TraceEnum_ELBO, TraceTMC_ELBO
from torch import Tensor, nn
from tqdm.auto import tqdm

from unbraid.data.errors import InputError, Message, naming
from unbraid.inference.devices import accelerated, reseed, seeded
from unbraid.inference.programs import modules_of
from unbraid.inference.svi.checkpoints import Checkpoint, Progress, snapshot
from unbraid.inference.svi.checks import check_pair
from unbraid.inference.svi.distributed import agreed, parallel, rank_and_size
from unbraid.inference.svi.muon import AdamAndMuon
from unbraid.inference.svi.objective import Objective
from unbraid.inference.svi.schedules import one_cycle
from unbraid.inference.svi.steps import GraphStepper, Stepper, replayable
from unbraid.inference.types import Batch, Program, Terms

_READ_EVERY = 10  # steps between two readings of the loss terms, each of which waits for the device


class NonFiniteLoss(Message, FloatingPointError):
    """Training met a NaN or infinite loss. The message names the term."""


@dataclass(frozen=True)
class Settings:
    """How `train` trains.

    Args:
        max_steps: The number of steps.
        learning_rate, weight_decay: AdamW's. Only weight matrices decay.
        one_cycle: Let the rate rise to `learning_rate` and fall again. Otherwise it is constant.
        seed: The seed of all draws.
        progress: Show a progress bar.
        validate_every: The steps between two validation checks.
        patience: Stop after this many checks without a new best. None never stops early.
        compile, bfloat16: Run the networks through `torch.compile`, or in bfloat16.
        cuda_graph: Let a GPU replay the steps of a model whose parts are all replayable.
        max_plate_nesting: How deeply the plates nest. It is raised to what the first batch shows.
        num_particles: The draws from the guide that each step's loss is the mean over.
    """

    max_steps: int = 1000
    learning_rate: float = 3e-3
    one_cycle: bool = True
    weight_decay: float = 0.0
    seed: int = 0
    progress: bool = False
    validate_every: int = 50
    patience: int | None = None
    compile: bool = False
    bfloat16: bool = False
    cuda_graph: bool = True
    max_plate_nesting: int = 1
    num_particles: int = 1


def train(
    model: Program,
    guide: Program,
    batches: Callable[[int], Batch],
    settings: Settings,
    *,
    weights: Callable[[int], Batch] = lambda step: {},
    validate: Callable[[], float] | None = None,
    checkpoint: Checkpoint | None = None,
    elbo: ELBO | None = None,
) -> pd.DataFrame:
    """Fit a model and a guide in place by SVI.

    Each step has a random stream of its own, so a resumed run repeats an unbroken one. Both
    modules are left in evaluation mode, where looking at them does not move BatchNorm's statistics.

    Args:
        model, guide: Each a module, such as a `PyroModule` or an autoguide, or a function without parameters.
        batches: From an index to the keywords that both are called with. The index is the step, unless
            several processes share the work.
        settings: The number of steps, the learning rate and the like.
        weights: From the step to further keywords, such as the weight of a KL term.
        validate: Returns a score, higher being better. With `settings.patience`, training ends on the weights
            that scored best.
        checkpoint: Where to keep the progress, and to go on from.
        elbo: Any of Pyro's ELBOs, in place of `TraceEnum_ELBO`.

    Returns:
        Each step's loss and its named terms.
    """
    _check_elbo(elbo, settings.num_particles)
    device = _device(modules_of(model, guide), batches)
    rank, size = rank_and_size()
    with seeded(device, settings.seed):
        enumerates = elbo is None or isinstance(elbo, TraceEnum_ELBO | TraceTMC_ELBO)
        nesting = max(
            check_pair(model, guide, batches(0) | weights(0), enumerates), settings.max_plate_nesting
        )
        objective = Objective(model, guide, nesting, elbo=elbo, num_particles=settings.num_particles)
        if not settings.max_steps and checkpoint is None:  # a process's first optimizer takes seconds to make
            objective.eval()
            return pd.DataFrame(index=pd.RangeIndex(1, 1, name="step"))
        optimizer = make_optimizer(objective, settings)
        progress = checkpoint.restore(objective, optimizer) if checkpoint else Progress()
        start, unread = len(progress.history), []
        stepper = make_stepper(objective, optimizer, settings)
        hidden = not settings.progress or rank > 0
        with (
            accelerated(objective, device, compile=settings.compile, bfloat16=settings.bfloat16),
            tqdm(
                total=settings.max_steps, initial=start, disable=hidden, unit="step", mininterval=0.5
            ) as bar,
        ):
            try:
                objective.train()
                for step in range(start, settings.max_steps):
                    if settings.patience is not None and progress.checks_since_best >= settings.patience:
                        break
                    reseed(device, settings.seed, step, rank)
                    batch, rate = batches(step * size + rank) | weights(step), _rate(step, settings)
                    unread.append(
                        _checked_step(stepper, batch, rate) if step == start else stepper(batch, rate)
                    )

                    done, last = step + 1, step + 1 == settings.max_steps
                    checking = validate is not None and (done % settings.validate_every == 0 or last)
                    saving = checkpoint is not None and (done % checkpoint.every == 0 or last)
                    if done % _READ_EVERY == 0 or last or checking or saving:
                        bar.update(len(unread))
                        _read_terms(unread, progress)
                        bar.set_postfix(loss=progress.history[-1]["loss"], refresh=False)
                    if validate is not None and checking:
                        _validate(objective, validate, progress, keep_best=settings.patience is not None)
                    if checkpoint is not None and saving and rank == 0:
                        checkpoint.save(objective, optimizer, progress)
            finally:
                objective.eval()
                optimizer.zero_grad()
    if progress.best_weights:
        objective.load_state_dict(progress.best_weights)
    return pd.DataFrame(progress.history, index=pd.RangeIndex(1, len(progress.history) + 1, name="step"))


def _check_elbo(elbo: ELBO | None, num_particles: int) -> None:
    if elbo is None:
        return
    if not isinstance(elbo, ELBO):
        raise InputError(f"elbo={elbo!r} cannot be used. Give an instance, such as pyro.infer.Trace_ELBO().")
    if num_particles != 1:
        raise InputError("num_particles applies to the default ELBO. Set it on your own elbo instead.")
    if not hasattr(elbo, "differentiable_loss") and rank_and_size()[1] > 1:
        raise InputError(f"{type(elbo).__name__} has no differentiable_loss. Train with it in one process.")


def _device(modules: nn.Module, batches: Callable[[int], Batch]) -> torch.device:
    """Where the parameters are. An autoguide has none before its first call, and follows the data."""
    tensors: list[Tensor] = list(modules.parameters())
    tensors = tensors or [value for value in batches(0).values() if isinstance(value, Tensor)]
    return tensors[0].device if tensors else torch.device("cpu")


def make_optimizer(objective: nn.Module, settings: Settings) -> torch.optim.AdamW:
    """Fused Adam on the modules' own parameters.

    A module may set `learning_rate_factor`: a lone parameter, such as a reliability, has to
    travel much further than a weight among thousands. Only weight matrices decay, and not that of a layer
    with `decays = False`. That of a layer with `muon = True` takes Muon's steps in place of Adam's.
    """
    groups: dict[tuple[float, bool, bool], list[Tensor]] = {}
    seen: set[Tensor] = set()
    for module in objective.modules():
        factor = getattr(module, "learning_rate_factor", 1.0)
        for name, parameter in module.named_parameters(recurse=False):
            if nn.parameter.is_lazy(parameter):
                owner = next(path for path, part in objective.named_modules() if part is module)
                raise InputError(
                    f"The story and its guide never call {owner!r}. Use that part, or remove it."
                )
            if parameter.requires_grad and parameter not in seen:
                seen.add(parameter)
                matrix = name == "weight" and parameter.dim() > 1
                muon = matrix and getattr(module, "muon", False)
                decays = matrix and getattr(module, "decays", True)
                groups.setdefault((factor, decays, muon), []).append(parameter)
    if not groups:
        raise InputError(
            "Neither the model nor the guide has a parameter to train. Give one an nn.Parameter."
        )
    return AdamAndMuon(
        [
            {
                "params": parameters,
                "factor": factor,
                "muon": muon,
                "weight_decay": settings.weight_decay * decays,
            }
            for (factor, decays, muon), parameters in groups.items()
        ],
        lr=settings.learning_rate,
        fused=True,
    )


def make_stepper(objective: Objective, optimizer: torch.optim.Optimizer, settings: Settings) -> Stepper:
    """The fastest way to take steps that suits the device and the parts."""
    alone_on_cuda = next(objective.parameters()).is_cuda and rank_and_size()[1] == 1
    stock_loss = objective.elbo is None and objective.num_particles == 1
    if (
        settings.cuda_graph
        and alone_on_cuda
        and stock_loss
        and not settings.compile
        and replayable(objective)
    ):
        return GraphStepper(objective, optimizer)
    return Stepper(parallel(objective), optimizer)


def _checked_step(stepper: Stepper, batch: Batch, rate: float) -> Terms:
    """A step under Pyro's checks. They also trip on a NaN, and then do not name the term."""
    try:
        return stepper(batch, rate, validate=True)
    except ValueError as error:
        if "log_prob at site 'x'" in str(error) and "support" in str(error) and batch["x"].isfinite().all():
            raise InputError(
                "x has values that its likelihood cannot give. The columns of a table reach a likelihood "
                "standardised, unless it sets raw_values = True."
            ) from error
        with pyro.validation_enabled(False), warnings.catch_warnings(action="ignore"):
            terms = stepper.objective(**batch)[1]
        _check_finite({name: float(term) for name, term in terms.items()}, "the first step")
        raise


def _rate(step: int, settings: Settings) -> float:
    return settings.learning_rate * (one_cycle(step, settings.max_steps) if settings.one_cycle else 1.0)


def _read_terms(unread: list[Terms], progress: Progress) -> None:
    values = iter(torch.stack([term for terms in unread for term in terms.values()]).tolist())
    for terms in unread:
        row = {name: next(values) for name in terms}
        _check_finite(row, f"step {len(progress.history) + 1}")
        progress.history.append(row)
    unread.clear()


def _check_finite(row: dict[str, float], when: str) -> None:
    broken = [name for name, value in row.items() if not math.isfinite(value)]
    if broken:
        named = ", ".join(f"{name!r} is {row[name]}" for name in [n for n in broken if n != "loss"] or broken)
        raise NonFiniteLoss(
            f"The loss stopped being finite at {when}: the term {named}.",
            naming("Lower {learning_rate}, or check the part that this term comes from."),
        )


def _validate(
    objective: nn.Module, validate: Callable[[], float], progress: Progress, keep_best: bool
) -> None:
    objective.eval()
    score = progress.history[-1]["validation"] = agreed(float(validate()))
    objective.train()
    progress.checks_since_best = 0 if score > progress.best_score else progress.checks_since_best + 1
    if score >= progress.best_score:
        progress.best_score = score
        if keep_best:
            progress.best_weights = snapshot(objective)
