"""Typer commands that share groups of flags and speak through a `Terminal`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import Parameter, Signature, signature
from typing import Annotated, get_args

import typer
from typer.core import TyperCommand

from unbraid.cli.terminal import Terminal
from unbraid.data.errors import InputError

Function = Callable[..., None]


@dataclass(frozen=True)
class Flag:
    """An option. Without `names` it is spelled like its keyword, and a bool has a `--no-` form too."""

    help: str
    kind: object = str
    names: str = ""
    metavar: str | None = None
    default: object = None
    parse: Callable = lambda typed: typed
    """From what was typed to the value that the library takes."""
    panel: str | None = None

    def parameter(self, name: str) -> Parameter:
        """The flag as typer reads it from a signature."""
        names = self.names.split()
        option = typer.Option(*names, help=self.help, metavar=self.metavar, rich_help_panel=self.panel)
        annotation = Annotated[self.kind, option]  # type: ignore[name-defined]
        return Parameter(name, Parameter.KEYWORD_ONLY, default=self.default, annotation=annotation)


def panel(title: str, **flags: Flag) -> dict[str, Flag]:
    """Flags under one heading of `--help`, each by the keyword that it sets."""
    return {name: replace(flag, panel=title) for name, flag in flags.items()}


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

    A parameter of the type `Annotated[dict, flags]` stands for those flags. It gets the keywords of the ones
    that were typed or have a default. Two such groups may share a flag.
    """

    def register(function: Function) -> Function:
        _, *declared = signature(function).parameters.values()
        groups: dict[str, dict[str, Flag]] = {}
        flat = {"context": Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)}
        for parameter in declared:
            kind, flags = get_args(parameter.annotation)
            if kind is dict:
                groups[parameter.name] = flags
                flat |= {keyword: flag.parameter(keyword) for keyword, flag in flags.items()}
            else:
                flat[parameter.name] = parameter.replace(kind=Parameter.KEYWORD_ONLY)

        def run(context: typer.Context, **values: object) -> None:
            options = [p for p in context.command.params if p.param_type_name == "option"]
            terminal = Terminal({str(option.name): option.opts[0] for option in options})
            typed = {keyword for keyword, value in values.items() if value not in (None, [], ())}
            keywords = {parameter.name: values.get(parameter.name) for parameter in declared}
            with terminal.reporting():
                for group, flags in groups.items():
                    keywords[group] = {key: flags[key].parse(values[key]) for key in flags if key in typed}
                function(terminal, **keywords)

        run.__signature__ = Signature(list(flat.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {keyword: parameter.annotation for keyword, parameter in flat.items()}
        app.command(name, cls=_EachFlagOnce, help=function.__doc__)(run)
        return function

    return register
