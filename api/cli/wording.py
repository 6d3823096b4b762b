"""The library's messages carry their arguments. Here those are spelled as the flags that set them."""

import shlex
from collections.abc import Iterable, Mapping

from unbraid.data.errors import Argument, Message

_RENAMED = {"max_steps": "--steps", "random_state": "--seed", "covariates": "--covariate"}
_POSITIONAL = {"y": "LABELS", "comparisons": "COMPARISONS"}


def flags_for(keywords: Iterable[str]) -> dict[str, str]:
    """The flag of each keyword."""
    return {name: _RENAMED.get(name, "--" + name.replace("_", "-")) for name in keywords}


def in_flags(message: object, flags: Mapping[str, str]) -> str:
    """`message` with `--left-wins 1` for `left_wins=1`, for each argument in `flags`. Plain text is kept."""

    def spell(argument: Argument) -> str:
        flag, value = flags.get(argument.name), argument.value
        if flag is None:
            return _POSITIONAL.get(argument.name, str(argument))
        if value is ... or value is True:
            return flag
        if value is False:
            return f"{flag} none" if argument.name in ("id", "domain", "augment") else f"--no-{flag[2:]}"
        if isinstance(value, dict):
            return " ".join(f"{flag} {shlex.quote(f'{column}={cell}')}" for column, cell in value.items())
        words = [",".join(map(str, value))] if isinstance(value, list) else value
        return f"{flag} {shlex.join(map(str, words if isinstance(words, list | tuple) else [words]))}"

    return message.worded(spell) if isinstance(message, Message) else str(message)
