"""These tests need no torch, and pass under both ArviZ 0.23 and 1.x."""

import arviz
import numpy as np
import pandas as pd
import pytest

from unbraid.analysis.containers import to_container, write_netcdf
from unbraid.data import InputError

IDS = ["007", "café/1.png", "NA"]
U = np.random.default_rng(0).normal(size=(20, 3))


@pytest.fixture
def container():
    groups = {
        "posterior": {"u": U, "rate": U[:, 0], "v": np.zeros((20, 3, 2))},
        "prior": {"u": U[:5]},
        "posterior_predictive": {"vote": np.zeros((20, 2), np.int8)},
        "log_likelihood": {"vote": -np.ones((20, 2))},
        "observed_data": {"vote": np.array([0, 2])},
        "constant_data": {"winner": np.array(IDS[:2], dtype=object), "tie": np.array([False, True])},
        "prior_predictive": {},
    }
    dims = {"u": ["item"], "vote": ["row"], "winner": ["row"], "tie": ["row"]}
    return to_container(groups, dims, {"item": pd.Index(IDS)}, {"seed": None, "frozen": True, "steps": 3})


def test_only_sampled_groups_gain_a_chain(container):
    assert type(container).__name__ == ("InferenceData" if arviz.__version__ < "1" else "DataTree")
    assert dict(container["posterior"]["u"].sizes) == {"chain": 1, "draw": 20, "item": 3}
    assert container["posterior"]["rate"].dims == ("chain", "draw")
    assert container["prior"]["u"].shape == (1, 5, 3)
    assert container["observed_data"]["vote"].dims == ("row",)
    assert "prior_predictive" not in container


def test_arviz_summarizes_by_the_users_ids(container):
    summary = arviz.summary(container, var_names=["u"], kind="stats", round_to=6)
    assert float(summary.loc["u[007]", "mean"]) == pytest.approx(U[:, 0].mean(), abs=1e-4)


def test_netcdf_round_trip_also_over_an_open_file(container, tmp_path):
    path = write_netcdf(container, tmp_path / "run" / "posterior.nc")
    first = arviz.from_netcdf(path)
    back = arviz.from_netcdf(write_netcdf(container, path))
    assert first["posterior"]["item"].values.tolist() == IDS
    np.testing.assert_array_equal(back["posterior"]["u"].sel(item="NA")[0], U[:, 2])
    assert back["constant_data"]["winner"].values.tolist() == IDS[:2]
    assert back["constant_data"]["tie"].values.tolist() == [False, True]
    for attrs in (back.attrs, back["posterior"].attrs):
        assert (attrs["inference_method"], attrs["frozen"], attrs["steps"]) == ("variational", "true", 3)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("axes", "labels"), [(["item", "extra"], IDS), (["item"], IDS[:2])])
def test_axes_that_do_not_fit_are_refused(axes, labels):
    with pytest.raises(InputError, match="posterior"):
        to_container({"posterior": {"u": U}}, {"u": axes}, {"item": labels})
