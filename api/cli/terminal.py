"""Everything that a command says: results on standard output, notes and errors on standard error."""

import errno
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import typer

from unbraid.data.errors import Argument, InputError, InputWarning, Message

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_FULL = "Free some space, or choose a folder on another disk."
_FORBIDDEN = "Check its permissions, or choose another path."
_REMEDIES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EACCES: _FORBIDDEN,
    errno.EROFS: _FORBIDDEN,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or choose a folder on another disk.",
}
_NO_MEMORY = re.compile(r"out of memory|allocate memory|not enough memory|bad_alloc", re.IGNORECASE)
_SIZES = ("batch_size", "size", "latent_dim")
_POSITIONAL = {"y": "LABELS", "comparisons": "COMPARISONS"}


class Terminal:
    """One command's voice. Of the processes that `torchrun` starts, all but the first only report errors."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        self.flags = dict(flags)
        """The flag of each keyword that a message may name."""
        self.is_first = os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"
        self.inputs: list[str] = []
        """What was understood of each input, for the report."""
        self.notes: list[str] = []
        """The warnings about the data and the fit, for the report."""
        self.way_forward: Callable[[], str] = lambda: ""
        """What to do if the command were cut short now."""
        self._shown: set[str] = set()

    def say(self, text: str = "") -> None:
        if self.is_first:
            print(_printable(text), flush=True)

    def understood(self, description: str) -> None:
        first, *rest = (line.strip() for line in description.splitlines())
        self.inputs.append("\n  ".join([first, *rest]))
        self.say(self.inputs[-1])

    def note(self, message: object, *, keep: bool = True) -> None:
        line = " ".join(in_flags(message, self.flags).split())
        if line not in self._shown:
            self._shown.add(line)
            self.notes += [line] if keep else []
            if self.is_first:
                print(_printable(f"Note: {line}"), file=sys.stderr, flush=True)

    @contextmanager
    def renaming(self, flags: Mapping[str, str]) -> Iterator[None]:
        """Word messages with other flags for a while: two readers may share a keyword."""
        before, self.flags = self.flags, self.flags | dict(flags)
        try:
            yield
        except InputError as error:
            raise InputError(in_flags(error, self.flags)) from error
        finally:
            self.flags = before

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn warnings into notes, and the failures that a user can mend into a line and an exit status."""

        def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
            self.note(message, keep=category.__module__.startswith("unbraid"))

        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = show
            try:
                yield
            except InputError as error:
                self._stop(BAD_INPUT, f"Error: {in_flags(error, self.flags)}")
            except FloatingPointError as error:  # NonFiniteLoss, whose module would import torch
                self._stop(FAILED, f"Error: {in_flags(error, self.flags)}", self._way_to_start_again())
            except BrokenPipeError:  # as after `| head`, which typer handles
                raise
            except OSError as error:
                self._stop(FAILED, f"Error: {explained(error)}", self.way_forward())
            except (MemoryError, RuntimeError) as error:  # torch has no class for a full main memory
                if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
                    raise
                self._stop(FAILED, f"Error: {self._out_of_memory()}", self._way_to_start_again())
            except KeyboardInterrupt:
                self._stop(INTERRUPTED, "Interrupted.", self.way_forward())

    def _out_of_memory(self) -> str:
        sizes = " or ".join(self.flags[name] for name in _SIZES if name in self.flags)
        remedy = f"give a smaller {sizes}" if sizes else "give fewer items at a time"
        return f"Out of memory. Close other programs, or {remedy}."

    def _way_to_start_again(self) -> str:
        """For a failure that calls for other settings, which a checkpoint would refuse."""
        if "--resume" not in self.way_forward():
            return ""
        return "Add --overwrite too, to start again with the new settings."

    def _stop(self, status: int, *lines: str) -> None:
        for line in filter(None, lines):
            print(_printable(" ".join(line.splitlines())), file=sys.stderr, flush=True)
        raise typer.Exit(status)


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


def explained(error: OSError, path: object = None) -> str:
    """A failure of the file system, with its remedy."""
    place = path or error.filename
    reason = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return f"{f'{place}: ' if place else ''}{reason}. {_REMEDIES.get(error.errno or 0, '')}".strip()


def _printable(text: str) -> str:
    """Control characters in users' text are spelled out, so that they cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
