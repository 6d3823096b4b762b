"""Removing a batch effect after a fit that had no label at all."""

import numpy as np
import pandas as pd
import pytest

import unbraid
from unbraid.data import benchmarks

TYPES = 4 * np.eye(4).repeat(2, 1)


def batch(seed, mix):
    """Rows of four types as they were and as this batch measured them, which moves each type differently."""
    random = np.random.default_rng(seed)
    types = random.choice(4, 240, p=mix)
    clean = TYPES[types] + random.normal(size=(240, 8))
    return clean + 1.5 * random.normal(size=8) + 0.5 * random.normal(size=(4, 8))[types], clean, types


@pytest.fixture(scope="module")
def batches():
    mixes = [0.25, 0.25, 0.25, 0.25], [0.5, 0.3, 0.1, 0.1], [0.2, 0.2, 0.3, 0.3], [0.5, 0.5, 0, 0]
    parts = zip(*(batch(seed, mix) for seed, mix in enumerate(mixes)), strict=True)
    return *map(np.concatenate, parts), np.repeat(list("abcd"), 240)


@pytest.fixture(scope="module")
def fitted(diva, batches):
    X, _, _, d = batches
    return diva(max_steps=2).fit(X[d != "d"], None, d[d != "d"])


def error(rows, clean, types):
    """What is left of the batches: how much the rows of one type differ in their distance from the truth."""
    left = pd.DataFrame(rows - clean)
    return np.sqrt(np.mean(np.square(left - left.groupby(types).transform("mean")).to_numpy()))


def test_batches_go_and_types_stay_even_in_a_new_batch_that_lacks_some(fitted, batches, tmp_path):
    X, clean, types, d = batches
    corrected = fitted.correct(X, d)
    centred = X - pd.DataFrame(X).groupby(d).transform("mean").to_numpy()
    assert error(corrected, clean, types) < 0.5 * min(error(X, clean, types), error(centred, clean, types))
    fitted.save(tmp_path)
    np.testing.assert_allclose(unbraid.load(tmp_path).correct(X, d), corrected, atol=1e-3)


def test_a_row_without_a_batch_goes_with_its_likeliest_one(fitted, batches):
    X, _, _, d = batches
    lacking = np.arange(len(X)) % 10 == 0
    known, guessed = (fitted.correct(X, domains) for domains in (d, np.where(lacking, None, d)))
    assert np.mean(np.abs(known - guessed)[lacking].max(1) < 0.5) > 0.85


def test_a_small_table_with_missing_cells_loses_its_shift(diva):
    X = np.random.default_rng(0).normal(size=(40, 3)) + 2 * (np.arange(40) >= 20)[:, None]
    X[3, 1] = np.nan
    d = np.repeat(["A", "B"], 20)
    corrected = diva(max_steps=2).fit(X, None, d).correct(X, d)
    assert np.abs(np.nanmean(corrected[:20], 0) - corrected[20:].mean(0)).max() < 0.05
    assert np.corrcoef(corrected[20:, 0], X[20:, 0])[0, 1] > 0.99


def test_images_lose_their_turn(diva):
    digits = benchmarks.rotated_digits([0, 40], per_class=8)
    corrected = diva(max_steps=2).fit(digits.x, None, digits.d).correct(digits.x, digits.d)
    before, after = (np.square(x[:80] - x[80:]).mean() for x in (digits.x / 255, corrected))
    assert after < 0.3 * before
