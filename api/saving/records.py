"""Nested dataclasses of tensors, as tensors by their dotted names."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from unbraid.inference.svi.checkpoints import section

T = TypeVar("T")


def tensors_of(record: object, prefix: str = "") -> dict[str, Tensor]:
    """The tensors of nested dataclasses, by their dotted names. A field that is None is left out."""
    if record is None:
        return {}
    if not is_dataclass(record):
        own_copy = torch.as_tensor(record).clone(memory_format=torch.contiguous_format)
        return {prefix.removesuffix("."): own_copy}
    found: dict[str, Tensor] = {}
    for entry in fields(record):
        found |= tensors_of(getattr(record, entry.name), f"{prefix}{entry.name}.")
    return found


def from_tensors(kind: type[T], tensors: Mapping[str, Tensor]) -> T:
    """The inverse of `tensors_of`, for a dataclass of this `kind`."""
    values: dict[str, object] = {}
    for entry in fields(kind):  # type: ignore[arg-type]
        if entry.name in tensors:
            values[entry.name] = tensors[entry.name].to(torch.get_default_dtype())
        elif inner := section(dict(tensors), f"{entry.name}."):
            inner_kind: Any = (get_args(entry.type) or [entry.type])[0]
            values[entry.name] = from_tensors(inner_kind, inner)
    return kind(**values)
