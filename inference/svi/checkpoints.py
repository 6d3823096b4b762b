"""Checkpoints: everything that an interrupted run needs to go on as if unbroken."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor, nn

from unbraid.data.errors import Argument, InputError, naming
from unbraid.data.files import write_atomically

_ANEW = Argument("overwrite", text="a new checkpoint file")
FORMAT = 2
T = TypeVar("T")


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


def section(tensors: dict[str, T], prefix: str) -> dict[str, T]:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@dataclass
class Checkpoint:
    """One safetensors file, rewritten every `every` steps.

    `run` describes the data and settings as JSON. A file from another run is refused, and so is one
    that no longer matches its checksum.
    """

    path: Path
    every: int = 100
    run: dict[str, object] = field(default_factory=dict)

    def header(self) -> dict | None:
        """The file's `format`, `run` and `progress`, or None if there is no file yet."""
        return self._read()[0] if self.path.exists() else None

    def _read(self) -> tuple[dict, dict[str, Tensor]]:
        """The tensors are copies: Windows refuses to replace a file that is still mapped into memory."""
        try:
            with safe_open(self.path, "pt") as file:
                notes = file.metadata()
            header, tensors = json.loads(notes["checkpoint"]), load(self.path.read_bytes())
            newer = header["format"] > FORMAT
            if not (newer or notes["sha256"] == _checksum(notes["checkpoint"], tensors)):
                raise ValueError("checksum")
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{self.path} is damaged or is no checkpoint. Start again with", _ANEW, "instead."
            ) from None
        if newer:
            raise InputError(f"{self.path} was written by a newer unbraid. Upgrade to resume it.")
        return header, tensors

    def save(self, objective: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
        """Replace the file in one step."""
        tensors = {f"now.{name}": tensor for name, tensor in snapshot(objective).items()}
        tensors |= {f"best.{name}": tensor for name, tensor in progress.best_weights.items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": tensor.cpu().contiguous() for name, tensor in state.items()}
        header = json.dumps(
            {"format": FORMAT, "run": self.run, "progress": vars(progress) | {"best_weights": {}}}
        )
        write_atomically(
            self.path, save(tensors, {"checkpoint": header, "sha256": _checksum(header, tensors)})
        )

    def restore(self, objective: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
        """Load the file into `objective` and `optimizer`, if there is one."""
        if not self.path.exists():
            return Progress()
        header, tensors = self._read()
        run = json.loads(json.dumps(self.run))
        changed = sorted(
            key for key in run.keys() | header["run"].keys() if run.get(key) != header["run"].get(key)
        )
        if changed:
            raise InputError(
                f"{self.path} belongs to a run with other",
                naming(", ".join(f"{{{name}}}" for name in changed) + "."),
                "Resume with the same data and settings, or start again with",
                _ANEW,
                "instead.",
            )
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


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
