"""The recipes of docs/diva-stories.md are short, and do what the page says."""

import re
from pathlib import Path

import numpy as np
import pyro
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

PAGE = Path(__file__).parents[3] / "docs" / "diva-stories.md"
SETUP, NOISY, WARMTH, HIERARCHY, BY_HAND = re.findall(
    r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
)


def run(recipe):
    names = {"__name__": "recipes"}
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(0)
        exec(SETUP + recipe, names)
    return names


def test_each_recipe_has_at_most_15_lines():
    assert max(recipe.count("\n") for recipe in (NOISY, WARMTH, HIERARCHY, BY_HAND)) <= 15


@pytest.mark.slow
def test_the_trust_finds_flipped_labels():
    page = run(NOISY)
    assert roc_auc_score(page["labels"] != page["y"], -page["trust"]) > 0.9
    confusion = page["posterior"]["confusion"].mean(["chain", "draw"])
    np.testing.assert_allclose(np.diag(confusion), 0.8, atol=0.1)


@pytest.mark.slow
def test_a_continuous_domain_is_swapped():
    page = run(WARMTH)
    drift = page["drift"]
    warmth = (page["cooled"] - page["X"]) @ drift / (drift @ drift)
    assert warmth.mean() == pytest.approx(-1, abs=0.2) and warmth.std() < 0.4
    assert (
        LogisticRegression().fit(page["X"] / 16, page["y"]).score((page["cooled"] + drift) / 16, page["y"])
        > 0.8
    )


@pytest.mark.slow
def test_a_swap_in_a_hierarchy_draws_the_class():
    page = run(HIERARCHY)
    judge = LogisticRegression().fit(page["X"] / 16, page["y"])
    assert np.mean(judge.predict(page["threes"] / 16) == 3) > 0.8


@pytest.mark.slow
def test_the_programs_train_by_hand():
    page = run(BY_HAND)
    assert np.mean(page["predicted"].numpy() == page["y"]) > 0.85
