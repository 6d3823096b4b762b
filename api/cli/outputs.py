"""Where a command writes: what may be written there, and what may be removed."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout

from unbraid.cli.reading import same_file
from unbraid.cli.terminal import Terminal, explained
from unbraid.data.errors import InputError
from unbraid.data.files import drafts_in

RESULTS = (
    "scores.csv",
    "trust.csv",
    "annotators.csv",
    "effects.csv",
    "suggestions.csv",
    "posterior.nc",
    "predictions.csv",
    "domains.csv",
    "report.html",
)
LEAST_SPACE = 50_000_000
"""The free bytes below which no run starts."""
_LOCK = ".lock"


def check_output(output: Path, overwrite: bool, *inputs: Path | None) -> Path:
    """The path, if it can become a new CSV file. An input may be a saved model, or lie in a zip."""
    output = output.expanduser()
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give -o a file, such as {output / 'new.csv'}.")
    for path in (given.expanduser() for given in inputs if given):
        model = [path / "model.json", *path.glob("*.safetensors"), *path.glob("model/*")]
        refuse_inputs(output, [path, *path.parents, *model])
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another -o, or replace it with --overwrite.")
    if output.suffix.lower() in (".xlsx", ".xls", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(f"The results are written as CSV. Give -o {output.with_suffix('.csv')}.")
    _check_writable(output.parent)
    return output


def refuse_inputs(output: Path, inputs: Iterable[Path]) -> None:
    if any(same_file(output, path) for path in inputs):
        raise InputError(f"{output} is an input of this command, and is never replaced. Choose another -o.")


def _check_writable(folder: Path, space: int = 0) -> None:
    """Refuse a folder that cannot be made or written to, without making it."""
    nearest = next(
        path for path in (folder, *folder.absolute().parents) if path.exists() or path.is_symlink()
    )
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder, so nothing can be written in it. Choose another -o.")
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"Cannot write in {explained(error, nearest)}") from error
    if (free := shutil.disk_usage(nearest).free) < space:
        raise InputError(
            f"The disk of {nearest} has {free / 1e6:,.0f} MB free, and a run needs at least "
            f"{space / 1e6:,.0f} MB. Free some space, or choose another -o."
        )


class RunFolder:
    """An earlier run's model and results stay until the new model is trained.

    A folder holds an unfinished run if it has the first checkpoint, which goes last, or the mark that
    results are being written. A fit that is too quick for checkpoints leaves only that mark.
    """

    def __init__(self, options: dict) -> None:
        self.options = options
        self.path: Path = options["output"].expanduser()
        self.model: Path = self.path / "model"
        self.checkpoints = self.path / "checkpoint.safetensors", self.path / "checkpoint-refit.safetensors"
        """Of the fit that is tested, and of the fit on all the data."""
        self._aside = {path: path.with_name(f".{path.name}.earlier") for path in self.checkpoints}
        self._mark = self.path / ".writing-results"
        self._put_back = self._marked = False

    def check(self, inputs: Iterable[Path]) -> None:
        """Refuse now whatever would lose files, or fail after training."""
        for source, name in product(inputs, RESULTS):
            if same_file(source, self.path / name):
                raise InputError(f"{source} is an input, and the run would replace it. Choose another -o.")
        for name in RESULTS:
            if (self.path / name).is_dir():
                raise InputError(f"{self.path / name} is a folder, where a file belongs. Choose another -o.")
        used = set(self.path.iterdir()) - {self.path / _LOCK, *self._leftovers()}
        unfinished = self.checkpoints[0].exists() or self._mark.exists()
        if self.options["overwrite"] or not used or (self.options["resume"] and unfinished):
            return
        if unfinished:
            problem = "holds an unfinished run. Add --resume to go on with it, or --overwrite to start again"
        elif (self.model / "model.json").exists():
            problem = "holds a finished run. Choose another -o, or replace it with --overwrite"
        else:
            problem = (
                "is not empty. Choose another -o, or add --overwrite, which keeps files that no run writes"
            )
        raise InputError(f"{self.path} {problem}.")

    def _leftovers(self) -> list[Path]:
        """The temporary files of a killed run."""
        return [*self._aside.values(), *drafts_in(self.path), *drafts_in(self.model)]

    @contextmanager
    def training(self) -> Iterator[None]:
        """Under --overwrite, hide the earlier checkpoints, and put them back if no new one is written."""
        _remove(self._leftovers())
        hidden = [path for path in self.checkpoints if self.options["overwrite"] and path.exists()]
        for path in reversed(hidden):
            path.replace(self._aside[path])
        try:
            yield
        except BaseException:
            if hidden and not self.checkpoints[0].exists():
                for path in hidden:
                    self._aside[path].replace(path)
                self._put_back = True
            raise

    def way_forward(self) -> str:
        """What to do if the run were cut short now."""
        if not self._marked and (self._put_back or not self.checkpoints[0].exists()):
            return "No checkpoint was written yet. Repeat the command to start again."
        flag = "--resume in place of --overwrite" if self.options["overwrite"] else "--resume"
        return f"To go on with the run in {self.path}, repeat the command with {flag}."

    def start_results(self) -> None:
        """Mark the run as unfinished, and remove the results of an earlier one."""
        self._mark.touch()
        self._marked = True
        _remove(self.path / name for name in RESULTS)

    def finish(self) -> list[str]:
        """Remove the checkpoints, and name what the run wrote."""
        _remove([*self._leftovers(), self._mark, *reversed(self.checkpoints)])
        return [*(name for name in RESULTS if (self.path / name).exists()), "model/"]


@contextmanager
def claimed(terminal: Terminal, options: dict, inputs: Iterable[Path | None]) -> Iterator[RunFolder]:
    """Check the folder, and keep other runs out. The system releases the lock if the process dies."""
    folder = RunFolder(options)
    if not terminal.is_first:
        yield folder
        return
    if options["resume"] and options["overwrite"]:
        raise InputError("--resume goes on with a run and --overwrite starts it again. Give only one.")
    _check_writable(folder.path, LEAST_SPACE)
    _check_writable(folder.model)
    made = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.path / _LOCK).acquire(timeout=0)
    except Timeout:
        remedy = "Wait for it to end, or choose another -o."
        raise InputError(f"{folder.path} is in use by another fit.", remedy) from None
    with lock:
        try:
            folder.check(filter(None, inputs))
            yield folder
        finally:
            with suppress(OSError):  # a run that wrote nothing leaves no folder
                (folder.path / _LOCK).unlink()
                for path in made:
                    path.rmdir()


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
