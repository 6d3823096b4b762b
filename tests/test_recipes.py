"""The manual's recipes run, their new parts learn, and their models survive saving."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid.experiments.rovae import recipes

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parent.parent / "docs"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page):
        names, text = {"__name__": "recipes"}, (DOCS / page).read_text(encoding="utf-8")
        for number, block in enumerate(
            re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE), 1
        ):
            exec(compile(block, f"{page}, example {number}", "exec"), names)
        return names

    return run


def assert_survives_saving(fitted, X, extra=None, **code):
    fitted.save("saved")
    before, after = (
        m.score_samples(X, draws=2, extra=extra) for m in (fitted, unbraid.load("saved", **code))
    )
    np.testing.assert_allclose(after, before, rtol=1e-4, equal_nan=False)


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


def definitions(source):
    """The classes and functions of some code by name, without their annotations."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for field in {"annotation", "returns"} & set(node._fields):
            setattr(node, field, None)
    return {node.name: ast.unparse(node) for node in tree.body if hasattr(node, "name")}


def test_the_stories_are_short_and_are_those_that_were_measured():
    blocks = re.findall(
        r"^```python\n(.*?)^```", (DOCS / "stories.md").read_text(encoding="utf-8"), re.S | re.M
    )
    assert len(blocks) == 10 and max(block.count("\n") for block in blocks) <= 15
    assert definitions("\n".join(blocks)) == definitions(inspect.getsource(recipes))


@pytest.mark.filterwarnings("error::unbraid.InputWarning")
def test_stories(run):
    page = run("stories.md")
    new = page["ranker"].scores(page["data"].x[40:])["score"]
    assert correlation(new, page["data"].u[40:]) > 0.6


def test_comparing(run):
    page = run("comparing.md")
    table, X, y = page["table"], page["X"][400:], page["y"][400:]
    assert table["difference"]["stock"] < -2 * table["difference_se"]["stock"] < 0
    assert_survives_saving(page["heavy"], X, parts={"likelihood": page["HeavyTails"](8)})
    for name in ("steadier", "analytic"):
        assert page[name].score(X, y) > 0.85
        assert not page[name].history_.equals(page["stock"].history_)
    assert_survives_saving(page["steadier"], X)


@pytest.mark.filterwarnings("error::unbraid.InputWarning")
def test_other_data(run):
    page = run("other-data.md")
    counts, X = page["counts"], page["X"]
    assert correlation(page["expected"].mean(0), counts[1::2].mean(0)) > 0.9
    assert_survives_saving(page["cells"], counts)
    poisson = page["poisson"]
    assert correlation(poisson.decode(poisson.encode(counts)).ravel(), counts.ravel()) > 0.8
    assert_survives_saving(poisson, counts, parts={"likelihood": page["PoissonLikelihood"]()})

    assert correlation(page["predicted"], page["dose"][200:]) > 0.9
    assert_survives_saving(page["dosed"], X, model=page["DoseModel"])

    assert_survives_saving(page["classifier"], page["pictures"], augment=page["augment"])
    assert page["accuracy"].mean() > 0.8


def test_own_model(run):
    page = run("own-model.md")
    vae, X = page["vae"], page["X"]
    untrained = page["VAE"](max_steps=0, progress=False).fit(X)
    assert vae.score_samples(X, draws=2).mean() > untrained.score_samples(X, draws=2).mean() + 100
    np.testing.assert_array_equal(page["again"].transform(X), vae.transform(X))
