"""The error for bad input and the warning for doubtful input. Both know which arguments they name.

Python users read `left_wins=1` where the command line says `--left-wins 1`. So a message keeps its
arguments apart from its text, and each front end spells them:

    raise InputError(Argument("size", size), "cannot be used.")
    raise InputError(f"{place} is corrupt.", naming("Leave it out with {skip_bad=True}."))
    warn(f"{column!r} is a feature.", naming("Give {id=} if it holds ids.", id=column))
"""

import ast
import inspect
import string
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Argument:
    """An argument that a message names, with a value or without. `text` replaces its Python spelling."""

    name: str
    value: object = ...
    text: str | None = None

    def __str__(self) -> str:
        return self.text or (self.name if self.value is ... else f"{self.name}={self.value!r}")


class Message(Exception):
    """Pieces of text, arguments and other messages, joined by `separator`. Text is never interpreted."""

    def __init__(self, *pieces: object, separator: str = " ") -> None:
        self.parts: list[object] = []
        for piece in filter(str, pieces):
            self.parts += [separator] if self.parts else []
            self.parts += piece.parts if isinstance(piece, Message) else [piece]
        super().__init__(self.worded(str))

    def worded(self, spell: Callable[[Argument], str]) -> str:
        """The message with each argument as `spell` writes it."""
        return "".join(spell(part) if isinstance(part, Argument) else str(part) for part in self.parts)


class InputError(Message, ValueError):
    """Input that cannot be used. The message names the file, row or argument, and the remedy."""


class InputWarning(Message, UserWarning):
    """Input that was usable only in part, or was read in one of several possible ways."""


def naming(template: str, /, **values: object) -> Message:
    """A sentence whose fields are arguments: `{alpha}`, `{left_wins=}` or `{layout='wide'}`.

    A keyword gives its value to the field `{keyword=}`. Users' own text must stay out of the template.
    """
    pieces: list[object] = []
    for text, field, _, _ in string.Formatter().parse(template):
        pieces.append(text)
        if field:
            name, _, literal = field.partition("=")
            value = ast.literal_eval(literal) if literal else values.get(name, ...)
            pieces.append(Argument(name, value, field if value is ... else None))
    return Message(*pieces, separator="")


def warn(*pieces: object) -> None:
    """Issue an `InputWarning` of these pieces, at the line of the user's code that led to it."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "unbraid":
        frame, level = frame.f_back, level + 1
    warnings.warn(InputWarning(*pieces), stacklevel=level)


def listed(values: Sequence[object], limit: int = 8) -> str:
    """The first few values, quoted, for a message."""
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(repr(value) for value in values[:limit]) + more
