"""Checkpoints: everything that an interrupted run needs to go on as if unbroken."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from unbraid.data.errors import InputError
from unbraid.data.files import write_atomically

FORMAT = 1


@dataclass
class Progress:
    """How far a run has come."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_score: float = float("-inf")
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    checks_since_best: int = 0


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of a module's state on the CPU, in the plain layout that safetensors needs."""
    return {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in module.state_dict().items()
        if not nn.parameter.is_lazy(tensor)
    }


def section(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@dataclass
class Checkpoint:
    """One safetensors file, rewritten every `every` steps.

    `run` describes the data and settings as JSON. A file from another run is refused.
    """

    path: Path
    every: int = 100
    run: dict[str, Any] = field(default_factory=dict)

    def header(self) -> dict[str, Any] | None:
        """The file's description, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                header = json.loads(file.metadata()["checkpoint"])
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{self.path} is damaged or is no checkpoint. Remove it to start again."
            ) from None
        if header["format"] > FORMAT:
            raise InputError(f"{self.path} was written by a newer unbraid. Upgrade to resume it.")
        return header

    def save(self, objective: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = {f"now.{name}": tensor for name, tensor in snapshot(objective).items()}
        tensors |= {f"best.{name}": tensor for name, tensor in progress.best_weights.items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": tensor.cpu().contiguous() for name, tensor in state.items()}
        header = {"format": FORMAT, "run": self.run, "progress": vars(progress) | {"best_weights": {}}}
        write_atomically(self.path, save(tensors, {"checkpoint": json.dumps(header)}))

    def restore(self, objective: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
        """Load the file into `objective` and `optimizer`, if there is one."""
        header = self.header()
        if header is None:
            return Progress()
        run = json.loads(json.dumps(self.run))
        changed = sorted(
            key for key in run.keys() | header["run"].keys() if run.get(key) != header["run"].get(key)
        )
        if changed:
            raise InputError(
                f"{self.path} belongs to a run with other {', '.join(changed)}. "
                "Resume with the same data and settings, or remove the file to start again."
            )
        with safe_open(self.path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        objective.load_state_dict(section(tensors, "now."))
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        state = {}
        for index, parameter in enumerate(parameters):
            # The fused optimizer needs each moment in the memory layout of its parameter.
            if saved := section(tensors, f"adam.{index}."):
                state[index] = {
                    name: tensor if name == "step" else torch.empty_like(parameter).copy_(tensor)
                    for name, tensor in saved.items()
                }
        optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
        return Progress(**header["progress"] | {"best_weights": section(tensors, "best.")})
