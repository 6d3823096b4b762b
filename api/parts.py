"""Users' own priors, likelihoods, encoders and trust components in a model and its guide."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from unbraid.data.errors import InputError


def _parts_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Submodules and assigned functions by dotted path, each before its own parts."""
    functions = {name: value for name, value in vars(module).items() if callable(value) and name[0] != "_"}
    for name, part in (dict(module.named_children()) | functions).items():
        yield prefix + name, part
        if isinstance(part, nn.Module):
            yield from _parts_of(part, f"{prefix}{name}.")


def part_types(model: nn.Module, guide: nn.Module) -> dict[str, str]:
    """The name of each part's class. A lazy layer counts as the layer that it will become."""
    return {
        path: (getattr(part, "cls_to_become", None) or type(part)).__qualname__
        for module in (model, guide)
        for path, part in _parts_of(module)
    }


def replaced_parts(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The outermost parts that differ between two results of `part_types`."""
    changed = [path for path in after if before.get(path) != after[path]]
    return [path for path in changed if not any(path.startswith(f"{outer}.") for outer in changed)]


def install(parts: Mapping[str, Any] | None, model: nn.Module, guide: nn.Module) -> None:
    """Put a copy of each of `parts` in its place, so that the user's objects never train."""
    if parts is not None and not isinstance(parts, Mapping):
        raise InputError(f"parts is a {type(parts).__name__}. Give a dict, such as {{'prior_v': my_prior}}.")
    for path, part in copy.deepcopy(dict(parts or {})).items():
        owners = [module for module in (model, guide) if path in dict(_parts_of(module))]
        if not owners:
            names = [name for module in (model, guide) for name, _ in _parts_of(module) if "." not in name]
            raise InputError(
                f"parts has {path!r}, but there is no such part. Choose from {', '.join(names)}."
            )
        if not callable(part) or isinstance(part, type) or hasattr(part, "log_prob"):
            raise InputError(
                f"parts[{path!r}] is {part!r}. Give a module or a function that returns what the part "
                "returns, such as lambda: dist.Normal(0.0, 1.0) for a prior."
            )
        parent, _, name = path.rpartition(".")
        owner = owners[0].get_submodule(parent)
        if not isinstance(part, nn.Module):
            delattr(owner, name)
        setattr(owner, name, part)
