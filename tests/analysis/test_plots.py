import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from unbraid import analysis
from unbraid.data import InputError

BAD_MATH = r"_$\oops{$"  # fails to draw if it is parsed
RNG = np.random.default_rng(0)
P, Z = RNG.random(60), RNG.normal(size=(60, 4))
PICTURES = RNG.integers(256, size=(6, 3, 8, 10), dtype=np.uint8)
TRUST = pd.DataFrame({"p_wrong": [0.5, 0.9, 0.9, np.nan]})


def intervals(column, n=3):
    values = np.linspace(0.2, 0.8, n)
    table = {column: values, "low": values - 0.1, "high": values + 0.1, "votes": 7}
    return pd.DataFrame(table, index=[f"{BAD_MATH}{k}" for k in range(n)])


def draw(axes):
    FigureCanvasAgg(np.ravel(axes)[0].figure).draw()


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.fixture
def ax():
    return Figure().subplots()


PLOTS = {
    "plot_trust": (Z**2,),
    "plot_p_wrong": (P, P > 0.5),
    "plot_calibration": (P, P > 0.5),
    "plot_predictive_check": (np.zeros(60), RNG.integers(3, size=(9, 60)), Z[:, 0]),
    "plot_ranking": (intervals("score"),),
    "plot_annotators": (intervals("reliability", 624),),
    "plot_factor": (P, Z[:, 0]),
    "plot_image_grid": (PICTURES[:2], [BAD_MATH], [BAD_MATH, 2]),
    "plot_latents": ({BAD_MATH: Z}, {BAD_MATH: [BAD_MATH, None, 3] * 20}),
    "plot_history": (pd.DataFrame({"loss": P, BAD_MATH: P}),),
}


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_draws_users_text_and_leaves_the_style_alone(name):
    pyplot.get_backend()
    before = dict(matplotlib.rcParams)
    axes = getattr(analysis, name)(*PLOTS[name])
    draw(axes)
    pyplot.close(np.ravel(axes)[0].figure)
    assert all(ax.has_data() for ax in np.ravel(axes))
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_uses_the_given_axes_and_opens_no_figure(name):
    given, figures = Figure().subplots(1, 2 if name == "plot_history" else 1), pyplot.get_fignums()
    keyword = "axes" if name in ("plot_history", "plot_latents") else "ax"
    returned = getattr(analysis, name)(*PLOTS[name], **{keyword: given})
    assert list(np.ravel(returned)) == list(np.ravel(given))
    assert pyplot.get_fignums() == figures


def test_trust_reports_the_ignored_share_on_a_log_axis(ax):
    analysis.plot_trust([0.1, 90, 100, 110], ax)
    assert ax.get_yscale() == "log" and "25.0%" in texts(ax.get_legend().get_texts())[1]


def test_trust_keeps_the_guesses_apart_from_a_slab_below_one(ax):
    analysis.plot_trust([0] * 3 + [0.5] * 7, ax)
    slab, spike = (patch.get_data() for patch in ax.patches)
    assert [part.values @ np.diff(part.edges) for part in (spike, slab)] == pytest.approx([0.3, 0.7])
    assert texts(ax.get_legend().get_texts())[1] == "Guesses: P(s = 0) = 30.0%"


def test_p_wrong_leaves_out_ties(ax):
    assert sum(bar.get_height() for bar in analysis.plot_p_wrong(TRUST["p_wrong"], ax=ax).patches) == 3


def test_predictive_check_follows_the_sign_of_the_margin_and_leaves_out_ties(ax):
    observed = np.array([1, 0, 0, 1, 2] * 2 + [1, 0, 1, 0, 2] * 2)
    margin = np.tile([1, -1, 1, -1, 1], 4) * np.repeat([1, 3], 10)
    analysis.plot_predictive_check(observed, observed[None], margin, ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 0.5], [3, 1]]


def test_predictive_check_reads_the_votes_of_a_real_export(toy, rovae, ax):
    ranker = rovae(max_steps=100).fit(None, toy.pairs)
    export = ranker.to_arviz(50, var_names=["vote"])
    left, right = (
        ranker.predict()[export["constant_data"][side].values].to_numpy() for side in ("left", "right")
    )
    observed, replicated = export["observed_data"]["vote"], export["posterior_predictive"]["vote"][0]
    analysis.plot_predictive_check(observed, replicated, left - right, ax)
    widest_band = ax.collections[1].get_segments()[-1][:, 1]
    assert ax.lines[0].get_ydata()[-1] == 1 and widest_band.min() > 0.8  # these votes have no noise


def test_ranking_shows_the_best_at_the_top(ax):
    analysis.plot_ranking(intervals("score"), top=2, ax=ax)
    assert texts(ax.get_yticklabels()) == [f"{BAD_MATH}2", f"{BAD_MATH}1"] and ax.yaxis_inverted()


def test_annotators_are_named_with_their_votes_least_reliable_first(ax):
    analysis.plot_annotators(intervals("reliability")[::-1], ax)
    assert texts(ax.get_yticklabels()) == [f"{BAD_MATH}{k} (7)" for k in range(3)]


@pytest.mark.parametrize("channels", [1, 3])
def test_every_image_layout_gives_the_same_grid(channels):
    x = PICTURES[:, :channels]
    layouts = [x, x / 255, x.transpose(0, 2, 3, 1), x.reshape(3, 2, channels, 8, 10)]
    layouts += [x[:, 0], x.reshape(3, 2, 8, 10)] if channels == 1 else []
    for layout in layouts:
        mosaic = analysis.plot_image_grid(layout, list("abc"), ax=Figure().subplots()).images[0].get_array()
        np.testing.assert_allclose(mosaic[9:17, 11:21, 0], x[3, 0] / 255, atol=1e-6)


def test_latents_form_a_grid_with_one_key_per_row():
    latents, colourings = {"a": Z[:, 0], "b": Z[:, :2], "c": Z}, {"class": [10, 2, np.nan] * 20, "t": P}
    axes = analysis.plot_latents(latents, colourings, Figure().subplots(2, 3))
    assert texts(axes[0, 2].get_legend().get_texts()) == ["unlabelled", "2", "10"]
    assert axes[1, 2].collections[0].colorbar is not None and axes[1, 2].get_xlabel().startswith("PC 1")
    np.testing.assert_array_equal(axes[1, 1].collections[0].get_offsets(), Z[:, :2])


def test_history_joins_sparse_validation_values_and_skips_empty_terms():
    history = pd.DataFrame({"unused": np.nan, "validation": [1, np.nan, 3], "loss": 5.0}, index=[0, 10, 20])
    _, validation = analysis.plot_history(history, Figure().subplots(2))
    assert validation.lines[0].get_xydata().tolist() == [[0, 1], [20, 3]]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("plot_trust", ([],)),
        ("plot_p_wrong", ([np.nan],)),
        ("plot_predictive_check", ([2], [[2]], [1])),
        ("plot_annotators", (intervals("reliability", 0),)),
    ],
)
def test_a_plot_of_nothing_says_so(name, arguments, ax):
    assert "to show" in getattr(analysis, name)(*arguments, ax=ax).texts[0].get_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ax: analysis.plot_ranking(TRUST, ax=ax), "lacks score"),
        (lambda ax: analysis.plot_image_grid(PICTURES[None], ["a", "b"], ax=ax), "1 x 6"),
        (lambda ax: analysis.plot_latents({"z": Z}, {"y": [1]}, ax), "equally many rows"),
        (lambda ax: analysis.plot_history(pd.DataFrame({"loss": P, "kl": P}), ax), "1 x 2 axes"),
    ],
)
def test_bad_input_is_refused(call, message, ax):
    with pytest.raises(InputError, match=message):
        call(ax)


def test_metrics_and_loaders_import_no_heavy_module():
    code = "import sys, unbraid.data.benchmarks; from unbraid.analysis import mig; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"matplotlib", "arviz", "torch"} & set(loaded.split())


def test_uint8_originals_stand_beside_drawings_and_other_rows_are_refused():
    x = np.full((2, 8, 8, 3), 51, np.uint8)
    mosaic = analysis.plot_image_grid([x, x / 255], ax=Figure().subplots()).images[0].get_array()
    np.testing.assert_allclose(mosaic[[0, 9], 0], 0.2)
    for row in ("photos", x[:1]):
        with pytest.raises(InputError, match="one shape"):
            analysis.plot_image_grid([row, x])
