"""The base of models and guides: a module whose parts can be swapped by assignment."""

import inspect
from collections.abc import Callable, Mapping
from typing import TypeVar

from torch import nn

Value = TypeVar("Value")


def named_by(function: Callable[..., object], keywords: Mapping[str, Value]) -> dict[str, Value]:
    """Those of `keywords` that `function` has a parameter for."""
    return {name: keywords[name] for name in inspect.signature(function).parameters if name in keywords}


class Assembly(nn.Module):
    """A module in which any callable can take the place of a part.

    A plain `nn.Module` refuses to replace a submodule with a function.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__.get("_modules", ()) and not isinstance(value, nn.Module):
            delattr(self, name)
        super().__setattr__(name, value)  # type: ignore[arg-type]
