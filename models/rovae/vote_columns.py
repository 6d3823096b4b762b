"""Which columns of the votes a trust component gets: those that it names after its four usual arguments."""

import inspect
from collections.abc import Callable, Mapping
from typing import TypeVar

from unbraid.models.rovae.trust_component import FunctionTrust

Column = TypeVar("Column")


def further_parameters(trust: Callable[..., object]) -> list[inspect.Parameter]:
    """The parameters of a component, or of a function that serves as one, that come after `alpha`."""
    trust = inspect.unwrap(trust)
    if isinstance(trust, FunctionTrust):
        trust = trust.story
    parameters = inspect.signature(getattr(trust, "forward", trust)).parameters.values()
    return [each for each in [*parameters][4:] if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def columns_for(trust: Callable[..., object], columns: Mapping[str, Column]) -> dict[str, Column]:
    """Those of `columns` that `trust` names."""
    if not columns:
        return {}
    return {each.name: columns[each.name] for each in further_parameters(trust) if each.name in columns}
