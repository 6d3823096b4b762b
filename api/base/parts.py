"""Users' own priors, likelihoods, encoders and trust components in a model and its guide."""

import copy
import hashlib
from collections.abc import Collection, Iterator, Mapping
from types import FunctionType
from typing import Any, TypeAlias

from torch import nn

from unbraid.base.types import Parts
from unbraid.data.errors import InputError

#: A built model or guide. Its parts can be replaced by any callable, so no class describes them.
Assembled: TypeAlias = Any

_LIBRARIES = ("unbraid.", "torch.", "pyro.", "builtins")
# These are set by the data.
_NOT_SETTINGS = (
    "on_ladder",
    "training",
    "in_features",
    "in_channels",
    "num_features",
    "n_votes",
    "n_annotators",
    "n_rows",
)


def _parts_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Submodules and assigned functions by dotted path, each before its own parts."""
    functions = {name: value for name, value in vars(module).items() if callable(value) and name[0] != "_"}
    for name, part in (dict(module.named_children()) | functions).items():
        yield prefix + name, part
        if isinstance(part, nn.Module):
            yield from _parts_of(part, f"{prefix}{name}.")


def part_types(model: nn.Module, guide: nn.Module) -> dict[str, str]:
    """Each part's class and plain settings. A lazy layer counts as the layer that it will become."""
    return {
        path: f"{(getattr(part, 'cls_to_become', None) or type(part)).__qualname__}{_settings(part)}"
        for module in (model, guide)
        for path, part in _parts_of(module)
    }


def _settings(part: object) -> dict[str, object]:
    return {
        name: value
        for name, value in getattr(part, "__dict__", {}).items()
        if isinstance(value, int | float | str | tuple) and name[0] != "_" and name not in _NOT_SETTINGS
    }


def fingerprint(model: nn.Module, guide: nn.Module, *functions: object) -> str:
    """A digest of the parts and of the code that a user wrote for them, to tell checkpoints apart."""
    parts = [model, guide, *functions, *(part for m in (model, guide) for _, part in _parts_of(m))]
    found: list[object] = [part_types(model, guide)]
    for part in parts:
        kinds = [kind for kind in type(part).__mro__ if not kind.__module__.startswith(_LIBRARIES)]
        for function in (part, *(value for kind in kinds for value in vars(kind).values())):
            if isinstance(function, FunctionType) and not (function.__module__ or "").startswith(_LIBRARIES):
                code, cells = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
                values = [v for v in (*code.co_consts, *cells) if isinstance(v, int | float | str)]
                found.append((code.co_code, code.co_names, values))
    return hashlib.sha256(repr(found).encode()).hexdigest()


def assigned_parts(
    stock: Mapping[str, str], given: Collection[str], model: nn.Module, guide: nn.Module
) -> list[str]:
    """The outermost parts that are no longer as `part_types` found them, apart from the `given` ones.

    The guide's part `supplied` is the library's own.
    """
    changed = [path for path, kind in part_types(model, guide).items() if stock.get(path) != kind]
    known = [*given, "supplied"]
    owners = tuple(f"{path}." for path in (*changed, *known))
    return [path for path in changed if path not in known and not path.startswith(owners)]


def install(parts: Parts | None, model: nn.Module, guide: nn.Module) -> None:
    """Put a copy of each of `parts` in its place, so that the user's objects never train."""
    if parts is not None and not isinstance(parts, Mapping):
        raise InputError(f"parts is a {type(parts).__name__}. Give a dict, such as {{'prior_v': my_prior}}.")
    for path, part in copy.deepcopy(dict(parts or {})).items():
        owners = [module for module in (model, guide) if path in dict(_parts_of(module))]
        if not owners and path.partition(".")[0] in getattr(guide, "unused_parts", ()):
            continue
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
