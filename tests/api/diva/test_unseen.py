"""Leaving each domain out in turn."""

import numpy as np
import pandas as pd
import pytest

import unbraid
from unbraid import InputError


@pytest.mark.slow
def test_each_domain_is_tested_by_fits_that_never_saw_it(diva):
    """In domain c the classes are reversed, which only a fit that saw it could know."""
    d, y = np.repeat(list("abc"), [60, 60, 20]), np.arange(140) % 2
    X = np.column_stack([np.where(d == "c", 1 - y, y), d == "c"]).astype(float)
    labels = np.where(np.arange(140) < 6, None, np.array(["no", "yes"])[y])
    table = unbraid.leave_domains_out(diva(max_steps=40), X, labels, d)
    assert table["rows"].to_dict() == {"a": 54, "b": 60, "c": 20}
    assert (table["auc"].loc[["a", "b"]] == 1).all(axis=None) and (table["auc"].loc["c"] == 0).all()
    assert list(table["accuracy"]) == ["DIVA", "plain", "adapted", "logistic"]
    assert (table["log_loss"].loc["c"] > np.log(2)).all()
    assert (table["calibration_error"].loc["c"] > 0.5).all()


@pytest.mark.filterwarnings("ignore:class_prior cannot affect")
def test_many_domains_share_folds_and_a_class_of_one_domain_counts_as_wrong(toy, diva, monkeypatch):
    d, fit, sizes = np.arange(60) % 6, unbraid.DIVA.fit, []
    monkeypatch.setattr(
        unbraid.DIVA, "fit", lambda self, X, *rest: sizes.append(len(X)) or fit(self, X, *rest)
    )
    settings = diva(max_steps=1, class_prior=[0.4, 0.3, 0.2, 0.1])
    table = unbraid.leave_domains_out(settings, toy.features, np.where(d == 5, 3, toy.y), d, max_folds=2)
    assert sizes == [30] * 4 and len(table) == 6 and not table["accuracy"].loc[5].any()


def test_what_cannot_be_left_out_is_refused(toy, diva):
    table = pd.DataFrame(toy.features, columns=list("abc"))
    for X, y, d, message in (
        (table, toy.y, np.zeros(60), "at least two domains"),
        (table, toy.domains, toy.domains, "only one class"),
        (table.assign(site=toy.domains), toy.y, pd.Series(toy.domains), "also the column 'site'"),
    ):
        with pytest.raises(InputError, match=message):
            unbraid.leave_domains_out(diva(), X, y, d)
