"""Source and plate diagrams for notebooks, with and without Graphviz."""

import shutil
import sys

import pytest
import torch

from unbraid import DIVA
from unbraid.data import benchmarks
from unbraid.display import GRAPHVIZ_HINT, plates, source
from unbraid.models import ROVAEModel


@pytest.fixture
def story(toy, rovae):
    ranker = rovae(trust="gaussian", max_steps=0).fit(toy.images, toy.pairs)
    return ranker.model_, ranker.batch(toy.images, toy.pairs)


def test_source_is_the_installed_code_and_compiles():
    shown = source(ROVAEModel.latents, ROVAEModel.observe)
    assert 'pyro.sample("u", self.prior_u())' in repr(shown)
    assert "# ROVAEModel.observe\ndef observe(" in repr(shown)
    compile(shown._repr_markdown_().removeprefix("```python").removesuffix("```"), "shown", "exec")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_plates_draws_a_picture(story):
    pytest.importorskip("graphviz")
    model, batch = story
    shown = plates(model, **batch)
    assert shown._repr_png_().startswith(b"\x89PNG")
    assert GRAPHVIZ_HINT not in repr(shown)


@pytest.mark.parametrize("missing", ["package", "program"])
def test_without_graphviz_plates_gives_a_hint_and_the_arrows(story, missing, monkeypatch, tmp_path):
    if missing == "package":
        monkeypatch.setitem(sys.modules, "graphviz", None)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    model, batch = story
    shown = plates(model, **batch)
    assert shown._repr_png_() is None
    assert repr(shown).splitlines() == [GRAPHVIZ_HINT, "", "u", "v", "u, v -> x", "w", "u, w -> vote"]


def test_drawing_leaves_the_model_as_it_was(story):
    model, batch = story
    before = {name: value.clone() for name, value in model.state_dict().items()}
    plates(model, **batch)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_diagram_of_diva_shows_the_domain_and_the_class(labelled):
    digits = benchmarks.rotated_glyphs((0, 30), per_class=1)
    classifier = DIVA(objective="paper", max_steps=0, device="cpu").fit(digits.x, digits.y, digits.d)
    batch = classifier.batch(digits.x, digits.y if labelled else None, digits.d)
    assert {"d -> z_d", "y -> z_y"} <= set(repr(plates(classifier.model_, **batch)).splitlines())
