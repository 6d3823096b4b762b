"""The folder of a run: what may be written there, and what may be removed."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unbraid.cli.options import RunOptions
from unbraid.cli.reading import same_file
from unbraid.cli.terminal import explained
from unbraid.data.errors import InputError
from unbraid.data.files import drafts_in

RESULTS = (
    "scores.csv",
    "trust.csv",
    "annotators.csv",
    "suggestions.csv",
    "posterior.nc",
    "predictions.csv",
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

    The checkpoint goes last, so a folder that has one holds an unfinished run.
    """

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.path = options.output.expanduser()
        self.model = self.path / "model"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self._set_aside = self.path / ".checkpoint.safetensors.earlier"
        self._leftovers = (self._set_aside, *drafts_in(self.path))
        self._put_back = False

    def check(self, inputs: Iterable[Path]) -> None:
        """Refuse now whatever would lose files, or fail after training."""
        resume, overwrite = self.options.resume, self.options.overwrite
        if resume and overwrite:
            raise InputError("--resume goes on with a run and --overwrite starts it again. Give only one.")
        check_writable(self.path, LEAST_SPACE)
        check_writable(self.model)
        for source in inputs:
            for name in RESULTS:
                if same_file(source, self.path / name):
                    raise InputError(
                        f"{source} is an input, and the run would replace it. Choose another -o."
                    )
        for name in RESULTS:
            if (self.path / name).is_dir():
                raise InputError(f"{self.path / name} is a folder, where a file belongs. Choose another -o.")
        used = self.path.exists() and any(path not in self._leftovers for path in self.path.iterdir())
        if overwrite or not used or (resume and self.checkpoint.exists()):
            return
        if self.checkpoint.exists():
            problem = "holds an unfinished run. Add --resume to go on with it, or --overwrite to start again"
        elif (self.model / "model.json").exists():
            problem = "holds a finished run. Choose another -o, or replace it with --overwrite"
        else:
            problem = (
                "is not empty. Choose another -o, or add --overwrite, which keeps files that no run writes"
            )
        raise InputError(f"{self.path} {problem}.")

    @contextmanager
    def training(self) -> Iterator[None]:
        """Under --overwrite, hide the earlier checkpoint, and put it back if no new one takes its place."""
        hidden = self.options.overwrite and self.checkpoint.exists()
        if hidden:
            self.checkpoint.replace(self._set_aside)
        try:
            yield
        except BaseException:
            if hidden and not self.checkpoint.exists():
                self._set_aside.replace(self.checkpoint)
                self._put_back = True
            raise

    def has_own_checkpoint(self) -> bool:
        return self.checkpoint.exists() and not self._put_back

    def remove_model(self) -> None:
        for path in (self.model / "model.json", *self.model.glob("tensors-*.safetensors")):
            path.unlink(missing_ok=True)

    def remove_results(self) -> None:
        for name in RESULTS:
            (self.path / name).unlink(missing_ok=True)

    def finish(self) -> list[str]:
        """Remove the checkpoint, and name what the run wrote."""
        for path in (self.checkpoint, *self._leftovers):
            path.unlink(missing_ok=True)
        return [*(name for name in RESULTS if (self.path / name).exists()), "model/"]
