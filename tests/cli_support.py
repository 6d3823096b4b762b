"""What the tests of the command line share."""

import contextlib
import io
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from unbraid.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str


def command(line):
    """Run `unbraid <line>` in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(shlex.split(line))
    return Result(stop.value.code, out.getvalue(), err.getvalue())


def succeeds(line):
    result = command(line)
    assert result.status == 0, result.err
    return result


def refused(line):
    """The one line with which a command refuses its input."""
    result = command(line)
    errors = [text for text in result.err.splitlines() if not text.startswith("Note: ")]
    assert result.status == 2 and len(errors) == 1 and errors[0].startswith("Error: "), result.err
    return errors[0]


def write_inputs(folder, toy):
    """The toy data as a user's files. Item `k` is called `k.png`, with three digits."""
    ids = np.array([f"{k:03}.png" for k in range(60)])
    (folder / "images").mkdir()
    for name, pixels in zip(ids, toy.images, strict=True):
        Image.fromarray((255 * pixels).astype(np.uint8)).save(folder / "images" / name)
    votes = toy.votes.assign(winner=ids[toy.votes["winner"]], loser=ids[toy.votes["loser"]])
    votes.to_csv(folder / "votes.csv", index=False)
    features = pd.DataFrame(toy.features, pd.Index(ids, name="id"), ["a", "b", "c"])
    features.to_csv(folder / "features.csv")
    grades = np.array(["low", "middle", "high", ""])[toy.some_y]
    labels = pd.DataFrame({"label": grades, "site": toy.domains}, features.index)
    labels.to_csv(folder / "labels.csv")
    features.join(labels).to_csv(folder / "everything.csv")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def skip_drawing(monkeypatch):
    """Leave the report's figures blank, which saves seconds where they are not under test."""
    for module in ("report", "report_diva", "report_rovae"):
        monkeypatch.setattr(f"unbraid.analysis.{module}.chart", lambda *_, **__: "")
