"""A program written against a release keeps working, and so do its saved models.

Never change a release's fixtures. Of the last release, `examples/` has the code of its README, guides and
notebooks, and `names.json` the names that they show. The earlier ones keep their fits and saved models.
"""

import builtins
import json
import re
import zipfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pytest
import release_models
import release_survey as survey
import torch

from unbraid.base.estimator import Estimator
from unbraid.inference.ranking.nuts import sampler

FIXTURES = Path(__file__).parent / "fixtures"
LAST = "release-1d466e7"


def released(release, name):
    return json.loads((FIXTURES / release / f"{name}.json").read_text())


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


def has_upgrade_step(*words):
    """Whether one line of the changelog has all these words as code."""
    changelog = (FIXTURES.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    for line in changelog.splitlines():
        code = " ".join(re.findall(r"`(.*?)`", line))
        if set(words) <= set(re.findall(r"[\w-]+", code)):
            return True
    return False


def test_each_name_that_was_shown_takes_its_parameters_or_has_an_upgrade_step():
    broken = []
    for path, old in released(LAST, "names").items():
        name = re.split("[:.]", path)[-1]
        try:
            new = survey.parameters(survey.find(path))
        except AttributeError as error:
            if name not in getattr(error.obj, "__annotations__", ()):  # a property may become an attribute
                broken.append((name,))
        except ImportError:
            broken.append((name,))
        else:
            broken += [(name, parameter.strip("*=")) for parameter in breaks(old.split(), new)]
    assert [words for words in broken if not has_upgrade_step(*words)] == []


def test_each_flag_is_still_there_or_has_an_upgrade_step():
    now = survey.flags()
    for command, flags in released(LAST, "flags").items():
        gone = set(flags.split()) - set(now[command])
        assert [flag for flag in gone if not has_upgrade_step(flag)] == [], command


@pytest.mark.parametrize("case", survey.FITS)
def test_a_short_fit_of_a_papers_objective_gives_the_released_result(case):
    new = survey.short_fit(case, objective="paper")
    records = [("release-0.1.0", "fits"), ("release-c2a9cbc", "fits")]
    if torch.__version__ < "2.6":  # under the lowest versions, the release itself gives other numbers
        records = [("release-c2a9cbc", "fits-lowest")]
    for record in records:
        old = released(*record)[case]
        histories = (pd.DataFrame(fit["history"]) for fit in (new, old))
        pd.testing.assert_frame_equal(*histories, check_like=True, rtol=2e-3, atol=2e-3)
        np.testing.assert_allclose(new["predictions"], old["predictions"], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((FIXTURES / LAST / "examples").iterdir()), ids=lambda path: path.stem)
def test_the_released_examples_and_notebooks_run(path, tmp_path, monkeypatch):
    settings = Estimator._settings
    monkeypatch.setattr(
        Estimator, "_settings", lambda *args: (s := settings(*args)) | {"max_steps": min(s["max_steps"], 3)}
    )
    monkeypatch.setattr(
        sampler, "run_chains", lambda potential, *_, run=sampler.run_chains: run(potential, 2, 8, 0)
    )
    monkeypatch.setattr(builtins, "display", repr, raising=False)
    monkeypatch.setenv("UNBRAID_NOTEBOOK_STEPS", "6")
    monkeypatch.delenv("UNBRAID_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope(), plt.rc_context({"figure.max_open_warning": 0}):
        exec(compile(path.read_text(encoding="utf-8"), path.name, "exec"), {"__name__": "__main__"})
    plt.close("all")


def archives(release):
    return sorted((FIXTURES / f"release-{release}").glob("*models.zip"))


def saved_models(release):
    files = [file for path in archives(release) for file in zipfile.ZipFile(path).namelist()]
    return [(release, name) for name in release_models.MODELS if f"{name}.npz" in files]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for release in ("c2a9cbc", "1d466e7"):
        for path in archives(release):
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder / release)
    return folder


def arrays_in(folder, *patterns):
    found = {}
    for pattern in patterns:
        for path in folder.glob(pattern):
            with np.load(path) as arrays:
                found |= arrays
    return found


def computed_anew(release, name):
    """The beginnings of the keys of the figures that CHANGELOG.md says are computed as for a new fit."""
    if release == "1d466e7" and name.startswith(("featureless-none", "featureless-own-prior")):
        return ("annotators: low",)
    if release == "1d466e7" or "diva" in name:
        return ()
    scores = ("scores", "scores of fitted rows", "scores of new rows")
    anew = [f"{table}: {column}" for table in scores for column in ("std", "low", "high")]
    anew += ["trust: p_ignored", "annotators: low", "annotators: high"]
    if "mixture-sides" in name:  # where the annotator is unknown
        anew += ["outcomes:"]
    if "mixture-sides" in name or "nuts" in name:
        anew += ["log_likelihood:"]
    if "nuts" in name:
        anew += ["trust: p_wrong", "trust: s_", "decode:"]
    if name.endswith("nuts-own-prior"):
        anew += ["compare:", "outcomes:", "log_likelihood of new votes:"]
    return tuple(anew)


def differs(key, found, expected):
    """Whether a column of an answer has changed. Summaries of draws may move by their sampling error."""
    if found is None or found.shape != expected.shape:
        return True
    if expected.dtype.kind != "f":
        return not np.array_equal(found, expected)
    if key.startswith(("annotators:", "trust: s_", "trust: p_ignored")):
        return not np.allclose(found, expected, rtol=0.03, atol=0.02, equal_nan=True)
    return not np.allclose(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(("release", "name"), saved_models("c2a9cbc") + saved_models("1d466e7"))
def test_a_released_model_opens_with_the_same_answers_and_saves_again(release, name, saved, tmp_path):
    if "backbone" in name:
        pytest.importorskip("transformers")
    data = arrays_in(saved / release, "*data.npz")
    recorded = arrays_in(saved / release, f"{name}.npz", f"{name}.drawings.npz")
    expected = {
        key: value for key, value in recorded.items() if not key.startswith(computed_anew(release, name))
    }
    opened = release_models.load(name, saved / release / name)
    opened.save(tmp_path)
    again = release_models.load(name, tmp_path)
    found = release_models.answers(name, again, data, only={key.partition(":")[0] for key in recorded})
    assert [key for key in expected if differs(key, found.get(key), expected[key])] == []
