"""The library's messages name Python keywords. Here they get the flags that set those keywords."""

import ast
import re
import shlex
from collections.abc import Iterable, Mapping

_RENAMED = {"max_steps": "--steps", "random_state": "--seed"}
_SWITCHES = ("skip_bad", "skip_unknown", "skip_unreadable", "compile", "bfloat16")

# Remedies that only make sense in Python.
_PHRASES = (
    (r" For a single image, pass X\[None\]\.", ""),
    (r"pass X\[None\]", "save it with a first axis of length 1"),
    (r"pass X\.astype\(bool\)", "save the array as booleans"),
    (r"unbraid\.data\.as_items\(X, (layout='\w+')\)", r"\1"),
    (r"(?:[Rr]emove it|remove the file) to start again", "use --overwrite to start again"),
    (r"\. use --overwrite", ". Use --overwrite"),
    (r"Use False, a function, or any of", "Use none, or any of"),
    (r"^y has ", "LABELS has "),
    (r"^comparisons holds ", "COMPARISONS holds "),
    (r"^patience stops", "--patience stops"),
    (r"^backbone needs", "--backbone needs"),
    (r"^(size|channels) is ", r"--\1 is "),
    (r"a larger alpha\b", "a larger --alpha"),
    (r"for photos, a backbone\b", "for photos, a --backbone"),
    (r"\bmore steps\b", "more --steps"),
    (r"Lower the learning rate, or check the part that this term comes from", "Lower --learning-rate"),
    (r"\bExclude the column,", "Leave it out with --exclude,"),
    (r"\bby save\(\) or by unbraid fit", "by unbraid fit"),
)
_QUOTED = r"""'[^']*'|"[^"]*\""""
_KEYWORD = re.compile(
    rf"(?<!\w)(?:{_QUOTED})"  # users' own text, which stays as it is
    r"|(?P<option>(?:[Tt]he )?option )?(?<![^\s(])(?P<name>[a-z][a-z0-9_]*)"
    rf"(?P<equals>=(?P<value>{_QUOTED}|True or False|True|False|None|\{{[^}}]*\}}|\([^)]*\)"
    r"|-?(?:inf|nan|\d+(?:\.\d+)?(?:e[-+]?\d+)?))?)?(?=$|[\s),;:]|\.(?:\s|$))"
)


def flags_for(keywords: Iterable[str]) -> dict[str, str]:
    return {name: _RENAMED.get(name, "--" + name.replace("_", "-")) for name in keywords}


def in_flags(message: str, flags: Mapping[str, str]) -> str:
    """`message` with `--left-wins 1` for `left_wins=1`, for each keyword in `flags`."""

    def replace(match: re.Match[str]) -> str:
        name = match["name"]
        if name not in flags or not (match["equals"] or match["option"] or "_" in name):
            return match[0]
        return _spelled(name, flags[name], match["value"])

    for pattern, replacement in _PHRASES:
        message = re.sub(pattern, replacement, message)
    return _KEYWORD.sub(replace, message)


def _spelled(name: str, flag: str, text: str | None) -> str:
    opposite = f"{flag} none" if name in ("id", "domain") else f"--no-{flag[2:]}"
    if text is None or text == "True" or name in _SWITCHES:
        return flag
    if text in ("False", "True or False"):
        return opposite if text == "False" else f"{flag} or {opposite}"
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return f"{flag} {text}"
    if isinstance(value, dict):
        return " ".join(
            f"{flag} {shlex.quote(f'{column}={cell}')}"
            for column, cells in value.items()
            for cell in (cells if isinstance(cells, list) else [cells])
        )
    return f"{flag} {shlex.join(map(str, value if isinstance(value, tuple) else [value]))}"
