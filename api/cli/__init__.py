"""The `unbraid` command."""

import io
import sys
from collections.abc import Sequence

from unbraid.cli.commands import app

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 2 for bad input, 1 for another failure and 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an id must not stop a run in an ASCII terminal
    app(args=arguments, prog_name="unbraid")
