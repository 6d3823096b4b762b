"""What the two `fit` commands share: a fit that is tested, then a fit on all the data, with checkpoints."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

import unbraid
from unbraid.cli.options import RunOptions
from unbraid.cli.run_folder import RunFolder
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, Items
from unbraid.data.files import write_atomically

if TYPE_CHECKING:
    from unbraid.analysis.report import About
    from unbraid.diva.estimator import DIVA
    from unbraid.rovae.estimator import ROVAE

Fitted = TypeVar("Fitted", "ROVAE", "DIVA")
_HANDFUL = 30  # the 90% interval of a share of so many is still up to 30 points wide
_NAMED_SETTINGS = ("trust", "objective", "inference", "architecture", "backbone")


@contextmanager
def started(terminal: Terminal, options: RunOptions, inputs: Iterable[Path]) -> Iterator["Run"]:
    """A run that has its folder to itself until the block ends."""
    folder = RunFolder(options)
    with folder.claimed(inputs) if terminal.is_first else nullcontext():
        yield Run(terminal, folder)


class Run:
    """One `fit` command, from its first step to its last line. Only the first process writes."""

    def __init__(self, terminal: Terminal, folder: RunFolder) -> None:
        self.terminal, self.folder = terminal, folder
        self.options, self.path = folder.options, folder.path
        self.processes = 1
        self.caveat = ""
        """A sentence to add to the held-out figure, if those data also chose when training stopped."""
        self.refitted = False

    def train(
        self, kind: type[Fitted], arguments: Mapping[str, object], *data: object, **keywords: object
    ) -> tuple[Fitted, Fitted]:
        """The estimator that held some of `data` out, and the one to deliver, which is saved."""
        from sklearn.base import clone

        from unbraid.inference.devices import choose_device
        from unbraid.inference.svi.distributed import process_group, rank_and_size

        terminal, folder = self.terminal, self.folder
        progress = arguments.get("progress", sys.stderr.isatty()) and terminal.is_first
        tested = final = kind().set_params(**{**arguments, "progress": progress})
        device = choose_device(tested.device)
        flow_steps = tested.flow_steps
        if self.options.refit and tested.validation_fraction:  # only the delivered model has to draw
            tested.set_params(flow_steps=0)
        with process_group(device), folder.training() if terminal.is_first else nullcontext():
            self.processes = rank_and_size()[1]
            shared = f" in {self.processes} processes" if self.processes > 1 else ""
            self._fit(
                tested, data, keywords, folder.checkpoints[0], f"Training {kind.__name__} on {device}{shared}"
            )
            self.refitted = self.options.refit and bool(tested.held_out_.any())
            again = {"validation_fraction": 0.0, "patience": None, "random_state": tested.seed_}
            if tested.patience is not None and "validation" in tested.history_:
                self.caveat = " They also chose when to stop, so the figure is a little optimistic."
                again["max_steps"] = int(tested.history_["validation"].idxmax())
            if self.refitted:
                final = clone(tested).set_params(flow_steps=flow_steps, **again)
                self._fit(
                    final, data, keywords, folder.checkpoints[1], "Training again, with the held-out data"
                )
        if terminal.is_first:
            self._save(final)
        return tested, final

    def note_undrawn(self, estimator: Fitted, batch_size: int, count: int, things: str) -> None:
        """Say so if the steps were too few to draw each of the `count` things that they could draw."""
        steps = len(estimator.history_)
        if (drawn := steps * batch_size * self.processes) < count:
            self.terminal.note(
                f"The {steps:,} steps drew at most {drawn:,} of the {count:,} {things}. "
                "Raise --steps or --batch-size to train on them all."
            )

    def note_few(self, figure: str, count: int, things: str) -> None:
        """Say so if a figure rests on a handful of held-out things."""
        if count < _HANDFUL:
            self.terminal.note(f"{figure} rests on only {count} {things}, so it can be far off.")

    def about(self, estimator: Fitted, items: Items | None) -> "About":
        """What the report says about the run itself."""
        from unbraid.analysis.report import About

        chosen = estimator.get_params()
        settings = {name: chosen[name] for name in _NAMED_SETTINGS if chosen.get(name)}
        if isinstance(estimator, unbraid.ROVAE):
            settings["trust"] = estimator.spec_.trust
            settings["inference"] = estimator.inference_.engine
        if takes_steps(estimator):
            settings["steps"] = f"{len(estimator.history_):,}"
            settings |= {name: f"{weight:g}" for name, weight in estimator.weights_.items()}
        settings |= {"seed": estimator.seed_, "device": estimator.device_, "unbraid": unbraid.__version__}
        name, terminal = self.path.resolve().name, self.terminal
        kl = None
        if items is not None and estimator.inputs_ is not None:
            kl = estimator.kl_by_coordinate(items.take(at_most(500, np.arange(len(items)))))
        return About(name, terminal.inputs, terminal.notes, settings, bool(self.caveat), self.refitted, kl)

    def finish(self, report: str) -> None:
        """Write the report, which is the last result, and mark the run as finished."""
        write_atomically(self.path / "report.html", report.encode(errors="backslashreplace"))
        self.terminal.say(f"Wrote in {self.path}: {', '.join(self.folder.finish())}")
        self.terminal.say(f"Open {self.path / 'report.html'} in a browser.")

    def _fit(self, estimator: Fitted, data: tuple, keywords: dict, checkpoint: Path, title: str) -> None:
        from unbraid.inference import Checkpoint
        from unbraid.inference.svi.distributed import agreed

        header = Checkpoint(checkpoint).header() if self.terminal.is_first else None
        done = agreed(len(header["progress"]["history"]) if header else 0)
        if done and not checkpoint.exists():
            raise InputError(f"{checkpoint} is not on this machine. Copy it here to resume.")
        self.terminal.say(title + (f", from step {done:,}." if done else "."))
        self.terminal.way_forward = self._way_forward
        estimator.fit(
            *data, **keywords, checkpoint=checkpoint, checkpoint_every=self.options.checkpoint_every
        )

    def _save(self, estimator: Fitted) -> None:
        from unbraid.saving import storage

        self.folder.start_results()
        try:
            storage.read(self.folder.model)
        except InputError:  # `save` replaces a sound model in one step, but refuses a damaged one
            self.folder.remove_model()
        estimator.save(self.folder.model)
        steps = f" after {len(estimator.history_):,} steps" * takes_steps(estimator)
        self.terminal.say(f"Saved {self.folder.model}{steps}, with seed {estimator.seed_}.")

    def _way_forward(self) -> str:
        if not self.folder.can_resume():
            return "No checkpoint was written yet. Repeat the command to start again."
        flag = "--resume in place of --overwrite" if self.options.overwrite else "--resume"
        return f"To go on with the run in {self.path}, repeat the command with {flag}."


def takes_steps(estimator: Fitted) -> bool:
    """Whether SVI trained it. By default, votes without features need none."""
    return estimator.inputs_ is not None or bool(estimator.spec_.saved()["by_svi"])


def at_most(count: int, rows: np.ndarray) -> np.ndarray:
    """`rows`, or a fixed random choice of `count` of them, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])
