"""Typer commands that share groups of options and speak through a `Terminal`."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import is_dataclass

import typer
from typer.core import TyperCommand

from unbraid.cli.terminal import Terminal
from unbraid.cli.wording import flags_for
from unbraid.data.errors import InputError

Function = Callable[..., None]


class _EachFlagOnce(TyperCommand):
    """Refuses a repeated flag, of which the parser would keep the last value without a word."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        *_, given = self.make_parser(ctx).parse_args(list(args))
        with Terminal({}).reporting():
            for flag, count in Counter(given).items():
                if count > 1 and not flag.multiple:
                    names = " or ".join([*flag.opts, *flag.secondary_opts])
                    raise InputError(f"{names} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


def command(app: typer.Typer, name: str) -> Callable[[Function], Function]:
    """Register a function whose first parameter is the `Terminal`.

    A parameter whose type is a dataclass stands for one option for each of its fields. Two such
    groups may share a field.
    """

    def register(function: Function) -> Function:
        _, *declared = inspect.signature(function).parameters.values()
        groups: dict = {p.name: p.annotation for p in declared if is_dataclass(p.annotation)}
        members = {group: inspect.signature(kind).parameters for group, kind in groups.items()}
        by_name = {
            member.name: member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for parameter in declared
            for member in (members[parameter.name].values() if parameter.name in groups else [parameter])
        }
        flat = list(by_name.values())
        options = [parameter.name for parameter in flat if parameter.default is not parameter.empty]

        def run(**values: object) -> None:
            terminal = Terminal(flags_for(options))
            grouped = {
                group: kind(**{field: values[field] for field in members[group]})
                for group, kind in groups.items()
            }
            plain = {p.name: values[p.name] for p in declared if p.name not in groups}
            with terminal.reporting():
                function(terminal, **plain, **grouped)

        run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
        app.command(name, cls=_EachFlagOnce, help=function.__doc__)(run)
        return function

    return register
