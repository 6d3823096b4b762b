"""What the two `fit` commands share: training with checkpoints, in one process or several."""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import unbraid
from unbraid.cli.options import RunOptions
from unbraid.cli.prediction import own_format
from unbraid.cli.run_folder import RunFolder
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, Items

if TYPE_CHECKING:
    from unbraid.analysis.report import About


class Run:
    """One `fit` command, from the check of its folder to its last line. Only the first process writes."""

    def __init__(self, terminal: Terminal, options: RunOptions, inputs: Iterable[Path]) -> None:
        self.terminal, self.options = terminal, options
        self.folder = RunFolder(options)
        self.path = self.folder.path
        if terminal.is_first:
            self.folder.check(inputs)

    def train(self, name: str, arguments: dict[str, Any], *data: Any) -> Any:
        """Fit the estimator called `name` to `data`, and save it."""
        from unbraid.inference import choose_device
        from unbraid.inference.distributed import agreed, process_group, rank_and_size

        terminal, folder = self.terminal, self.folder
        progress = arguments.get("progress", sys.stderr.isatty()) and terminal.is_first
        estimator = getattr(unbraid, name)(**arguments | {"progress": progress})
        device = choose_device(estimator.device)
        with process_group(device), folder.training() if terminal.is_first else nullcontext():
            done = agreed(self._steps_done() if terminal.is_first else 0)
            if done and not folder.checkpoint.exists():
                raise InputError(f"{folder.checkpoint} is not on this machine. Copy it here to resume.")
            processes = rank_and_size()[1]
            shared = f" in {processes} processes" if processes > 1 else ""
            terminal.say(f"Training {name} on {device}{shared}" + (f", from step {done:,}." if done else "."))
            terminal.way_forward = self._way_forward
            estimator.fit(*data, checkpoint=folder.checkpoint, checkpoint_every=self.options.checkpoint_every)
        if terminal.is_first:
            self._save(estimator)
        return estimator

    def about(self, estimator: Any) -> "About":
        """What the report says about the run itself."""
        from unbraid.analysis.report import About

        chosen = estimator.get_params()
        settings = {name: chosen[name] for name in ("trust", "architecture", "backbone") if chosen.get(name)}
        settings |= {"steps": f"{len(estimator.history_):,}", "seed": estimator.seed_}
        settings |= {name: f"{weight:g}" for name, weight in estimator.weights_.items()}
        settings |= {"device": estimator.device_, "unbraid": unbraid.__version__}
        name, terminal = self.path.resolve().name, self.terminal
        return About(name, terminal.inputs, terminal.notes, settings, bool(self.caveat(estimator)))

    def caveat(self, estimator: Any) -> str:
        """A sentence to add to the held-out figure, if those data also chose when training stopped."""
        stopped_on_them = estimator.settings_.patience is not None
        return (
            " They also chose when to stop, so the figure is a little optimistic." if stopped_on_them else ""
        )

    def finish(self, report: str) -> None:
        """Write the report, which is the last result, and mark the run as finished."""
        from unbraid.data.files import write_atomically

        write_atomically(self.path / "report.html", report.encode(errors="backslashreplace"))
        self.terminal.say(f"Wrote in {self.path}: {', '.join(self.folder.finish())}")
        self.terminal.say(f"Open {self.path / 'report.html'} in a browser.")

    def _steps_done(self) -> int:
        from unbraid.inference import Checkpoint

        header = Checkpoint(self.folder.checkpoint).header()
        return len(header["progress"]["history"]) if header else 0

    def _save(self, estimator: Any) -> None:
        from unbraid.base import storage

        self.folder.remove_results()
        try:
            storage.read(self.folder.model)
        except InputError:  # `save` replaces a sound model in one step, but refuses a damaged one
            self.folder.remove_model()
        estimator.save(self.folder.model)
        steps = len(estimator.history_)
        self.terminal.say(f"Saved {self.folder.model} after {steps:,} steps, with seed {estimator.seed_}.")

    def _way_forward(self) -> str:
        if not self.folder.has_own_checkpoint():
            return "No checkpoint was written yet. Repeat the command to start again."
        flag = "--resume in place of --overwrite" if self.options.overwrite else "--resume"
        return f"To go on from the last checkpoint in {self.path}, repeat the command with {flag}."


def at_most(count: int, rows: np.ndarray) -> np.ndarray:
    """`rows`, or a fixed random choice of `count` of them, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def image_reader(estimator: Any, items: Items | None) -> Callable[[str], np.ndarray] | None:
    """A function from an id to that item's image as the model saw it; None if the items are no images."""
    if items is None or items.kind != "images":
        return None
    rows, ids = own_format(estimator.inputs_).transform(items), items.ids
    channels = slice(None) if rows.shape[1] == 3 else 0  # unless they are colours, the first stands for all
    return lambda item: rows[[ids.index(item)]][0, channels]
