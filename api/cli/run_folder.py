"""The folder of a run: what may be written there, and what may be removed."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout

from unbraid.cli.options import RunOptions
from unbraid.cli.reading import same_file
from unbraid.cli.terminal import explained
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


def check_writable(folder: Path, space: int = 0) -> None:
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

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.path = options.output.expanduser()
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoint.safetensors", self.path / "checkpoint-refit.safetensors"
        """Of the fit that is tested, and of the fit on all the data."""
        self._aside = {path: path.with_name(f".{path.name}.earlier") for path in self.checkpoints}
        self._lock = self.path / ".lock"
        self._mark = self.path / ".writing-results"
        self._put_back = self._marked = False

    @contextmanager
    def claimed(self, inputs: Iterable[Path]) -> Iterator[None]:
        """Check the folder, and keep other runs out. The system releases the lock if the process dies."""
        if self.options.resume and self.options.overwrite:
            raise InputError("--resume goes on with a run and --overwrite starts it again. Give only one.")
        check_writable(self.path, LEAST_SPACE)
        check_writable(self.model)
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{self.path} is in use by another fit. Wait for it to end, or choose another -o."
            ) from None
        with lock:
            try:
                self._check(inputs)
                yield
            finally:
                with suppress(OSError):  # a run that wrote nothing leaves no folder
                    self._lock.unlink()
                    for path in made:
                        path.rmdir()

    def _check(self, inputs: Iterable[Path]) -> None:
        """Refuse now whatever would lose files, or fail after training."""
        for source, name in product(inputs, RESULTS):
            if same_file(source, self.path / name):
                raise InputError(f"{source} is an input, and the run would replace it. Choose another -o.")
        for name in RESULTS:
            if (self.path / name).is_dir():
                raise InputError(f"{self.path / name} is a folder, where a file belongs. Choose another -o.")
        used = set(self.path.iterdir()) - {self._lock, *self._leftovers()}
        unfinished = self.checkpoints[0].exists() or self._mark.exists()
        if self.options.overwrite or not used or (self.options.resume and unfinished):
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
        hidden = [path for path in self.checkpoints if self.options.overwrite and path.exists()]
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

    def can_resume(self) -> bool:
        return self._marked or (self.checkpoints[0].exists() and not self._put_back)

    def remove_model(self) -> None:
        _remove([self.model / "model.json", *self.model.glob("tensors-*.safetensors")])

    def start_results(self) -> None:
        """Mark the run as unfinished, and remove the results of an earlier one."""
        self._mark.touch()
        self._marked = True
        _remove(self.path / name for name in RESULTS)

    def finish(self) -> list[str]:
        """Remove the checkpoints, and name what the run wrote."""
        _remove([*self._leftovers(), self._mark, *reversed(self.checkpoints)])
        return [*(name for name in RESULTS if (self.path / name).exists()), "model/"]


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
