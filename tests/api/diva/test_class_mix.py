"""A new site's class mix is right or wide, and the adapted predictions agree with it."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from unbraid.inference.sites.new_site import infer_site
from unbraid.inference.sites.rows import LabelledRows
from unbraid.inference.sites.training_sites import summarise_sites


class Clinics:
    """Two classes that lie `gap` standard deviations apart, and a logistic regression from four sites."""

    def __init__(self, gap, usual, shift, seed=0, labelled=800):
        self.gap, self.shift = gap, shift
        self.random = np.random.default_rng(seed)
        sites = [self.site(self.random.beta(40 * usual, 40 - 40 * usual)) for _ in range(4)]
        x, y = map(np.concatenate, zip(*sites, strict=True))
        self.logistic = LogisticRegression().fit(x, y)
        y[np.random.default_rng(seed).permutation(800)[labelled:]] = -1
        torch.manual_seed(seed)
        self.sites = summarise_sites(
            self.network, LabelledRows(x, y, np.arange(800) // 200, np.arange(800)), None
        )

    def site(self, share):
        y = (self.random.random(200) < share).astype(int)
        x = self.random.normal(size=(200, 8)) + self.shift * self.random.normal(size=8)
        return (x + y[:, None] * self.gap / 8**0.5).astype(np.float32), y

    def network(self, x):
        return torch.from_numpy(self.logistic.predict_log_proba(x.numpy()).clip(-30)).float(), x

    def adapt(self, x, y=None):
        labels = np.full(len(x), -1) if y is None else y
        return infer_site(self.sites, self.network, x, labels, np.arange(len(x)), 0)


def interval(site):
    return np.quantile(site.mix[:, 1].numpy(), [0.05, 0.95])


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_that_looks_like_another_mix_leaves_both_in_the_interval(seed):
    clinics = Clinics(gap=0.7, usual=0.2, shift=0.3, seed=seed)
    clinics.shift = 0
    x, _ = clinics.site(0.2)
    low, high = interval(clinics.adapt(x + np.float32(0.3 * 0.7 / 8**0.5)))  # as if the share were 0.5
    assert low < 0.2 and high > 0.5


def test_clear_classes_give_a_narrow_interval_in_a_shifted_site_of_another_mix():
    clinics = Clinics(gap=5, usual=0.2, shift=0.4)
    x, y = clinics.site(0.7)
    low, high = interval(clinics.adapt(x))
    assert low < y.mean() < high < low + 0.17


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_is_seldom_the_likeliest_keeps_its_share_where_few_training_rows_have_labels(seed):
    few, every = (Clinics(gap=1, usual=0.15, shift=0.1, seed=seed, labelled=count) for count in (20, 800))
    assert few.sites.class_shares == pytest.approx(every.sites.class_shares, abs=0.02)
    assert few.sites.prior.mix.usual == pytest.approx(every.sites.prior.mix.usual, abs=0.02)
    x, y = few.site(0.15)
    site = few.adapt(x)
    low, high = interval(site)
    assert low < y.mean() < high
    assert site.chances(few.sites, few.network, torch.from_numpy(x))[:, 1].mean() < 0.3


def test_random_labels_narrow_the_interval_and_five_of_each_class_do_not_mislead_it():
    clinics = Clinics(gap=0.7, usual=0.15, shift=0.3)
    x, y = clinics.site(0.15)
    low, high = interval(clinics.adapt(x, y))
    assert low < y.mean() < high < low + 0.1
    chosen = np.concatenate([np.flatnonzero(y == label)[:5] for label in (0, 1)])
    low, high = interval(clinics.adapt(x, np.where(np.isin(np.arange(200), chosen), y, -1)))
    assert low < y.mean() < high


@pytest.mark.parametrize("count", [10, 200])
def test_labels_on_confirmed_cases_alone_are_no_sample_of_the_site(count):
    clinics = Clinics(gap=3, usual=0.1, shift=0.3)
    x, y = clinics.site(0.2)
    confirmed = (y == 1) & (y.cumsum() <= count)
    low, high = interval(clinics.adapt(x, np.where(confirmed, 1, -1)))
    assert 0.7 * confirmed.mean() < low < y.mean() < high < 0.45


def test_a_rare_outcome_is_not_taken_for_a_common_one_in_a_shifted_clinic(diva):
    table = pd.read_csv(Path(__file__).parents[2] / "fixtures" / "rare_outcome_sites.csv")
    X, new = table.drop(columns=["site", "label"]), table["site"] == "new"
    adapted = (
        diva(max_steps=80, batch_size=100)
        .fit(X[~new], table["label"][~new], table["site"][~new])
        .adapt(X[new])
    )
    ill = adapted.class_mix().loc["ill"]
    assert ill["low"] < 0.15 < ill["high"] and ill["share"] < 0.45
    assert adapted.predict_proba(X[new])[:, 0].mean() == pytest.approx(ill["share"], abs=0.04)

    draws = adapted.to_arviz().posterior
    more_ill, more_shift = draws["mix"].sel({"class": "ill"}), draws["shift"].mean("feature")
    assert np.corrcoef(more_ill.values.ravel(), more_shift.values.ravel())[0, 1] < -0.5


@pytest.mark.slow
def test_the_intervals_cover_nine_in_ten_simulated_sites():
    held = []
    for seed, (gap, usual, shift) in enumerate(itertools.product((0.7, 1.7, 4), (0.15, 0.5), (0, 0.5))):
        clinics = Clinics(gap, usual, shift, seed)
        for closeness in (40, 4) * 4:  # half of the new sites keep much less closely to the usual mix
            share = clinics.random.beta(closeness * usual + 0.5, closeness * (1 - usual) + 0.5)
            x, _ = clinics.site(share)
            site = clinics.adapt(x)
            low, high = interval(site)
            held.append(low < share < high)
            predicted = site.chances(clinics.sites, clinics.network, torch.from_numpy(x))[:, 1].mean()
            assert abs(predicted - site.mix[:, 1].mean()) < 0.05
    print("covered", np.mean(held), np.reshape(held, (3, 2, 2, 8)).mean((1, 3)))
    assert 0.85 <= np.mean(held) <= 0.95
