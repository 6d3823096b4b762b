"""What the two `fit` commands share: a fit that is tested, then a fit on all the data, with checkpoints."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

import numpy as np
from sklearn.base import clone

import unbraid
from unbraid.analysis.report import About
from unbraid.cli.outputs import RunFolder
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, Items
from unbraid.data.files import write_atomically
from unbraid.inference import Checkpoint
from unbraid.inference.devices import choose_device
from unbraid.inference.svi.distributed import agreed, process_group, rank_and_size
from unbraid.saving import storage

Fitted = TypeVar("Fitted", bound="unbraid.ROVAE | unbraid.DIVA")
_HANDFUL = 30  # the 90% interval of a share of so many is still up to 30 points wide
_NAMED_SETTINGS = ("trust", "objective", "inference", "architecture", "backbone")


class Run:
    """One `fit` command, from its first step to its last line. Only the first process writes."""

    def __init__(self, terminal: Terminal, folder: RunFolder) -> None:
        self.terminal, self.folder = terminal, folder
        self.path = folder.path
        self.processes = 1
        self.caveat = ""
        """A sentence to add to the held-out figure, if those data also chose when training stopped."""
        self.refitted = False

    def train(
        self, kind: type[Fitted], model: dict, *data: object, **keywords: object
    ) -> tuple[Fitted, Fitted]:
        """The estimator that held some of `data` out, and the one to deliver, which is saved."""
        terminal, folder, refit = self.terminal, self.folder, self.folder.options["refit"]

        def fit(estimator: Fitted, checkpoint: Path, title: str) -> None:
            header = Checkpoint(checkpoint).header() if terminal.is_first else None
            done = agreed(len(header["progress"]["history"]) if header else 0)
            if done and not checkpoint.exists():
                raise InputError(f"{checkpoint} is not on this machine. Copy it here to resume.")
            terminal.say(title + (f", from step {done:,}." if done else "."))
            terminal.way_forward = folder.way_forward
            saving: dict = {"checkpoint": checkpoint, "checkpoint_every": folder.options["checkpoint_every"]}
            estimator.fit(*data, **keywords | saving)  # type: ignore[arg-type]

        progress = model.get("progress", sys.stderr.isatty()) and terminal.is_first
        tested = final = kind(**model).set_params(progress=progress)
        device = choose_device(tested.device)
        again = {"validation_fraction": 0.0, "patience": None, "flow_steps": tested.flow_steps}
        if refit and tested.validation_fraction:  # only the delivered model has to draw
            tested.set_params(flow_steps=0)
        with process_group(device), folder.training() if terminal.is_first else nullcontext():
            self.processes = rank_and_size()[1]
            shared = f" in {self.processes} processes" if self.processes > 1 else ""
            fit(tested, folder.checkpoints[0], f"Training {kind.__name__} on {device}{shared}")
            if tested.patience is not None and "validation" in tested.history_:
                self.caveat = " They also chose when to stop, so the figure is a little optimistic."
                again["max_steps"] = int(tested.history_["validation"].idxmax())
            self.refitted = refit and bool(tested.held_out_.any())
            if self.refitted:
                final = clone(tested).set_params(random_state=tested.seed_, **again)
                fit(final, folder.checkpoints[1], "Training again, with the held-out data")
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

    def about(self, estimator: Fitted, items: Items | None, **settled: str) -> About:
        """What the report says about the run itself. `settled` has the arguments that the fit chose."""
        chosen, history = estimator.get_params() | settled, estimator.history_
        settings = {name: chosen[name] for name in _NAMED_SETTINGS if chosen.get(name)}
        if len(history):
            settings["steps"] = f"{len(history):,}"
            settings |= {f"weight {name}": f"{weight:g}" for name, weight in estimator.weights_.items()}
        settings |= {"seed": estimator.seed_, "device": estimator.device_, "unbraid": unbraid.__version__}
        inputs, kl = list(self.terminal.inputs), None
        if items is not None and estimator.inputs_ is not None:
            kl = estimator.kl_by_coordinate(items.take(at_most(500, np.arange(len(items)))))
            if side := getattr(estimator.inputs_.pretrained, "size", None):
                inputs.append(f"The backbone sees the images at {side}x{side}.")
        name, notes = self.path.resolve().name, self.terminal.notes
        return About(name, inputs, notes, settings, history, bool(self.caveat), self.refitted, kl)

    def finish(self, report: str) -> None:
        """Write the report, which is the last result, and mark the run as finished."""
        write_atomically(self.path / "report.html", report.encode(errors="backslashreplace"))
        self.terminal.say(f"Wrote in {self.path}: {', '.join(self.folder.finish())}")
        self.terminal.say(f"Open {self.path / 'report.html'} in a browser.")

    def _save(self, estimator: Fitted) -> None:
        model = self.folder.model
        self.folder.start_results()
        try:
            storage.read(model)
        except InputError:  # `save` replaces a sound model in one step, but refuses a damaged one
            for path in [*model.glob("model.json"), *model.glob("tensors-*.safetensors")]:
                path.unlink()
        estimator.save(model)
        steps = f" after {len(estimator.history_):,} steps" if len(estimator.history_) else ""
        self.terminal.say(f"Saved {model}{steps}, with seed {estimator.seed_}.")


def at_most(count: int, rows: np.ndarray) -> np.ndarray:
    """`rows`, or a fixed random choice of `count` of them, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])
