"""Typer commands that share groups of options and speak through a `Terminal`."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import typer

from unbraid.cli.terminal import Terminal
from unbraid.cli.wording import flags_for

Function = Callable[..., None]


def command(app: typer.Typer, name: str) -> Callable[[Function], Function]:
    """Register a function whose first parameter is the `Terminal`.

    A parameter whose type is a dataclass stands for one option for each of its fields.
    """

    def register(function: Function) -> Function:
        _, *declared = inspect.signature(function).parameters.values()
        groups: dict[str, Any] = {p.name: p.annotation for p in declared if is_dataclass(p.annotation)}
        members = {group: inspect.signature(kind).parameters for group, kind in groups.items()}
        flat = [
            member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for parameter in declared
            for member in (members[parameter.name].values() if parameter.name in groups else [parameter])
        ]
        options = [parameter.name for parameter in flat if parameter.default is not parameter.empty]

        def run(**values: Any) -> None:
            terminal = Terminal(flags_for(options))
            grouped = {
                group: kind(**{field: values.pop(field) for field in members[group]})
                for group, kind in groups.items()
            }
            with terminal.reporting():
                function(terminal, **values, **grouped)

        run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
        app.command(name, help=function.__doc__)(run)
        return function

    return register
