"""Names for the things that pass between the loop and a Pyro program."""

from collections.abc import Callable
from typing import Any, TypeAlias

from pyro.poutine.runtime import Message
from torch import Tensor

#: The keywords that a model and its guide are called with. Only their own signatures can type them.
Batch: TypeAlias = dict[str, Any]
#: A model or a guide.
Program: TypeAlias = Callable[..., object]
#: Pyro's record of one `pyro.sample` statement, with keys such as "name", "fn" and "value".
Site: TypeAlias = Message
#: The loss terms by name.
Terms: TypeAlias = dict[str, Tensor]
