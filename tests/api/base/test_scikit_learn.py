"""The estimators keep to scikit-learn's conventions."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.utils import estimator_checks, get_tags

import unbraid

WORDING = "the input is refused, in other words than scikit-learn's"
SAMPLED = "score_samples is a Monte Carlo estimate; the test below checks the other methods"
EXCEPTIONS = {
    "check_complex_data": WORDING,
    "check_estimators_empty_data_messages": WORDING,
    "check_n_features_in_after_fitting": WORDING,
    "check_dtype_object": "a cell that is no number raises an InputError, and not a TypeError",
    "check_supervised_y_2d": "a y of one column is unambiguous, and gets no warning",
    "check_methods_sample_order_invariance": SAMPLED,
    "check_methods_subset_invariance": SAMPLED,
}


@pytest.mark.filterwarnings("ignore")
def test_diva_passes_check_estimator(diva):
    results = estimator_checks.check_estimator(diva(max_steps=2), on_fail=None)
    assert len(results) > 50
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert {name: error for name, error in failed.items() if name not in EXCEPTIONS} == {}


def test_a_rows_prediction_does_not_depend_on_the_other_rows(toy, diva):
    fitted, some = diva().fit(toy.features, toy.y), [7, 3, 40]
    for method in (fitted.predict_proba, fitted.transform):
        np.testing.assert_allclose(method(toy.features[some]), method(toy.features)[some], atol=1e-5)


@pytest.mark.parametrize(
    "check",
    [
        "get_params_invariance",
        "set_params",
        "estimator_cloneable",
        "mixin_order",
    ],
)
def test_rovae_passes_the_checks_that_need_no_y(rovae, check):
    getattr(estimator_checks, f"check_{check}")("ROVAE", rovae())


def test_a_table_has_its_columns_counted_and_named(toy, rovae, diva, tmp_path):
    X = pd.DataFrame(toy.features, columns=list("abc")).assign(site=toy.domains)
    rovae().fit(X, toy.pairs).save(tmp_path)
    loaded = unbraid.load(tmp_path)
    assert (loaded.n_features_in_, loaded.feature_names_in_.tolist()) == (4, ["a", "b", "c", "site"])
    assert get_tags(loaded).input_tags.allow_nan
    assert not hasattr(diva().fit(toy.features, toy.y), "feature_names_in_")
    assert not hasattr(diva().fit(toy.images, toy.y), "n_features_in_")


def test_groups_without_domains_get_a_warning(toy, diva):
    folds, groups = LeaveOneGroupOut(), toy.domains
    with pytest.warns(unbraid.InputWarning, match="splitter alone"):
        cross_val_score(diva(), toy.features, toy.y, groups=groups, cv=folds)
    with pytest.warns(unbraid.InputWarning, match="splitter alone"):
        GridSearchCV(diva(), {"beta": [1]}, cv=folds).fit(toy.features, toy.y, groups=groups)
    with warnings.catch_warnings(action="error", category=unbraid.InputWarning):
        options = {"error_score": "raise", "X": toy.features, "y": toy.y}
        cross_val_score(diva(), groups=groups, cv=folds, params={"domains": groups}, **options)
        cross_val_score(diva(), cv=2, **options)
