"""The experiment on drawings, with made-up images."""

import numpy as np
import pandas as pd
import pytest

from unbraid.data.benchmarks import DomainSet, FactorSet
from unbraid.experiments.drawings import EXPERIMENT, protocol
from unbraid.experiments.protocol import Bench


@pytest.fixture
def made_up(monkeypatch):
    """Brightness is the factor or the class, and the place of a dark row the item or the domain."""
    random = np.random.default_rng(0)
    t, place = random.uniform(size=160), random.integers(2, size=160)
    y = (t > 0.5).astype(int)

    def images(brightness):
        x = 80 + 150 * brightness[:, None, None, None] + random.normal(size=(160, 1, 8, 8))
        x[np.arange(160), 0, 7 * place] = 0
        return x.astype(np.uint8)

    def split(dataset):
        rows = (
            FactorSet(images(t), t, place) if dataset in protocol.SCORED else DomainSet(images(y), y, place)
        )
        return rows.take(slice(120)), rows.take(slice(120, None))

    monkeypatch.setattr(protocol, "_split", split)
    yield
    protocol._judge.cache_clear()


def test_a_linear_factor_is_fully_controlled_by_pca(made_up, tmp_path):
    bench = Bench(tmp_path, step_limit=150)
    assert protocol.traversals(bench, "cars", "PCA", 0)["control"] == pytest.approx(1, abs=0.2)
    found = protocol.swaps(bench, "malaria", "PCA", 0)
    assert found["class_swap"] == found["domain_swap"] == found["class_kept"] == 1


def test_every_method_reaches_the_report_and_ours_draw_their_figures(made_up, tmp_path):
    bench = Bench(tmp_path, step_limit=2)
    runs = [run for run in EXPERIMENT.runs("quick", [0]) if run.settings["dataset"] in ("cars", "malaria")]
    report = EXPERIMENT.report(pd.DataFrame([r.settings | r.function(bench, **r.settings) for r in runs]))
    assert "| malaria | VAE |" in report and "Control" in report and "nan" not in report
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["cars-0.png", "malaria-0.png"]
