"""The base of models and guides: a module whose parts can be swapped by assignment."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn


class Assembly(nn.Module):
    """A module in which any callable can take the place of a part.

    A plain `nn.Module` refuses to replace a submodule with a function.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_modules", ()) and not isinstance(value, nn.Module):
            delattr(self, name)
        super().__setattr__(name, value)

    def parameter_aliases(self) -> Iterator[tuple[str, Tensor]]:
        """Views of the trainable parameters, each leading back to its own through `unconstrained()`.

        That is all an outside optimizer needs, and it leaves the parameters themselves unmarked.
        """
        for name, parameter in self.named_parameters(prefix=type(self).__name__):
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter):
                alias = parameter.view_as(parameter)
                alias.unconstrained = lambda found=parameter: found  # type: ignore[attr-defined]
                yield name, alias
