"""A program written against release 0.1.0 keeps working. Never change that release's fixtures."""

import builtins
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pytest
import release_survey as survey

from unbraid.base.estimator import Estimator

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1.0"


def released(name):
    return json.loads((RELEASE / f"{name}.json").read_text())


def breaks(old, new):
    """The old parameters that a call can no longer use as it did, and new ones that it would lack."""
    place = {name.strip("*="): position for position, name in enumerate(new)}
    found = [name for name in new if name[-1] != "=" and name.strip("*") not in [o.strip("*") for o in old]]
    for position, name in enumerate(old):
        now = place.get(name.strip("*="))
        if now is None or (name[0] != "*" and (now != position or new[now][0] == "*")):
            found.append(name)
    return found


def test_the_check_of_signatures_sees_each_kind_of_break():
    assert not breaks(["a", "b=", "*c="], ["a=", "b=", "d=", "c="])
    for new in (["a"], ["b=", "a"], ["a", "*b="], ["a", "b"], ["a", "b=", "*c"]):
        assert breaks(["a", "b="], new)


def test_every_released_name_takes_its_released_parameters():
    found = {
        path: breaks(old.split(), survey.parameters(survey.find(path)))
        for path, old in released("names").items()
    }
    assert {path: names for path, names in found.items() if names} == {}


def test_every_released_flag_is_still_there():
    now = survey.flags()
    assert [(c, f) for c, flags in released("flags").items() for f in flags.split() if f not in now[c]] == []


@pytest.mark.parametrize("case", survey.FITS)
def test_a_short_fit_of_a_papers_objective_gives_the_released_result(case):
    old, new = released("fits")[case], survey.short_fit(case, objective="paper")
    histories = (pd.DataFrame(fit["history"]) for fit in (new, old))
    pd.testing.assert_frame_equal(*histories, check_like=True, rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(new["predictions"], old["predictions"], atol=0.01)


@pytest.mark.parametrize("path", sorted(RELEASE.glob("*.txt")), ids=lambda path: path.stem)
def test_the_released_examples_and_notebooks_run(path, tmp_path, monkeypatch):
    settings = Estimator._settings
    monkeypatch.setattr(
        Estimator, "_settings", lambda *args: (s := settings(*args)) | {"max_steps": min(s["max_steps"], 3)}
    )
    monkeypatch.setattr(builtins, "display", repr, raising=False)
    monkeypatch.setenv("UNBRAID_NOTEBOOK_STEPS", "6")
    monkeypatch.delenv("UNBRAID_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope(), plt.rc_context({"figure.max_open_warning": 0}):
        exec(compile(path.read_text(encoding="utf-8"), path.name, "exec"), {"__name__": "__main__"})
    plt.close("all")
