"""Meeting a new site: adapting to it, removing it, and noticing rows that are unlike the training rows."""

import warnings
import zipfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from cli_support import refused, succeeds

import unbraid
from unbraid import InputError, InputWarning
from unbraid.data import benchmarks
from unbraid.inference.sites.calibration import HeldOut, best_temperature, folds
from unbraid.inference.sites.new_site import Opinions

NAMES = np.array(["ant", "bee", "cat"])
MEANS = 1.5 * np.kron(np.eye(3), np.ones(3))
FAR = np.repeat([1.3, -1.3, 0.0], 3)  # it makes bees look like ants


def site(seed, n=150, shift=0.0, mix=(1 / 3, 1 / 3, 1 / 3), noise=0.7):
    """Nine columns that tell the class, and a tenth that tells a subtype which no label names."""
    random = np.random.default_rng(seed)
    y = random.choice(3, n, p=mix)
    x = MEANS[y] + shift + noise * random.normal(size=(n, 9))
    subtype = 3 * (np.arange(n) % 2) + 0.3 * random.normal(size=n)
    return pd.DataFrame(10 + np.column_stack([x, subtype]), columns=list("abcdefghij")), NAMES[y]


@pytest.fixture(scope="module")
def fitted(diva):
    sites = [site(seed, shift=0.2 * np.random.default_rng(seed).normal(size=9)) for seed in range(4)]
    X = pd.concat([x for x, _ in sites], ignore_index=True)
    y = np.concatenate([y for _, y in sites])
    return diva(max_steps=90, batch_size=100).fit(X, y, np.repeat(list("nesw"), 150))


@pytest.fixture(scope="module")
def far():
    return site(10, 300, FAR)


@pytest.fixture(scope="module")
def adapted(fitted, far):
    return fitted.adapt(far[0])


def test_a_shifted_site_is_inferred(fitted, far, adapted):
    assert fitted.score(*far) < 0.8
    assert adapted.score(*far) > 0.9 and adapted.score(*site(11, shift=FAR)) > 0.9
    assert np.corrcoef(adapted.effects()["shift"][:9], FAR)[0, 1] > 0.95
    assert adapted.unusualness_ > 2 and fitted.adapt(site(12)[0]).unusualness_ < 1


def test_a_site_of_another_spread_is_unusual(fitted):
    assert fitted.adapt(site(12, noise=1.6)[0]).unusualness_ > 2


def test_adapting_warns_only_of_rows_that_the_site_does_not_explain(fitted, far, adapted):
    with warnings.catch_warnings(action="error"):
        fitted.adapt(far[0]).predict(far[0])
    nearly_empty = far[0].assign(**dict.fromkeys("abcdefghi", np.nan))
    for call in (fitted.adapt, adapted.predict):
        with pytest.warns(InputWarning, match="does not make them familiar"):
            call(nearly_empty)


def test_corrected_rows_keep_their_ids(fitted, far, tmp_path):
    X = far[0][:20].set_axis(pd.Index([f"r{row}" for row in range(20)], name="id"))
    X.to_csv(tmp_path / "new.csv")
    for source in (tmp_path / "new.csv", anndata.AnnData(X)):
        assert list(fitted.correct(source).index) == list(X.index)


def test_corrected_counts_are_not_negative(diva):
    random = np.random.default_rng(0)
    y = np.arange(240) % 2
    d = np.arange(240) // 60
    counts = random.poisson(np.exp(random.normal(size=(2, 12))[y] + 0.5 * random.normal(size=(4, 12))[d]))
    corrected = diva(likelihood="counts").fit(counts[:180], y[:180], d[:180]).correct(counts[180:])
    assert corrected.min() == 0 and np.corrcoef(corrected.ravel(), counts[180:].ravel())[0, 1] > 0.5


def test_adapting_is_repeatable_and_changes_neither_the_model_nor_the_random_state(fitted, far, adapted):
    before = fitted.predict_proba(far[0])
    state = torch.get_rng_state()
    with torch.no_grad():
        again = fitted.adapt(far[0])
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(again.predict_proba(far[0]), adapted.predict_proba(far[0]))
    np.testing.assert_array_equal(fitted.predict_proba(far[0]), before)


def test_another_class_mix_is_not_taken_for_a_shift(fitted):
    X, y = site(13, 300, mix=(0.8, 0.2, 0.0))
    adapted = fitted.adapt(X)
    mix = adapted.class_mix()
    assert mix.loc["ant", "low"] < np.mean(y == "ant") < mix.loc["ant", "high"]
    assert mix.loc["cat", "high"] < 0.05 and adapted.score(X, y) > 0.97


def test_one_row_stays_near_the_unadapted_answer(fitted, far):
    X = far[0]
    assert np.abs(fitted.adapt(X[:1]).predict_proba(X) - fitted.predict_proba(X)).max() < 0.1


def test_a_few_labels_settle_which_cloud_is_which(fitted):
    X, y = site(14, 200, MEANS[0] - MEANS[1], mix=(0, 1, 0))  # bees that lie just where ants did
    some = np.where(np.arange(200) < 20, y, None)
    assert fitted.adapt(X).score(X, y) < 0.1
    assert fitted.adapt(X, some).score(X[20:], y[20:]) > 0.9
    with pytest.raises(InputError, match="'dog', which was not seen"):
        fitted.adapt(X, ["dog"] * 200)


def test_missing_cells_and_a_constant_column_do_no_harm(fitted, far):
    X = far[0].mask(np.random.default_rng(0).random(far[0].shape) < 0.1).assign(a=np.nan, j=10.0)
    assert fitted.adapt(X).score(X, far[1]) > 0.85


def test_a_loaded_model_adapts_and_an_adapted_one_loads(fitted, far, adapted, tmp_path):
    fitted.save(tmp_path / "plain")
    adapted.save(tmp_path / "adapted")
    X = far[0]
    for other in (unbraid.load(tmp_path / "plain").adapt(X), unbraid.load(tmp_path / "adapted")):
        np.testing.assert_allclose(other.predict_proba(X), adapted.predict_proba(X), atol=1e-3)
    with pytest.warns(InputWarning, match="open the folder with unbraid.load"):
        unbraid.DIVA.load(tmp_path / "adapted")
    np.testing.assert_allclose(unbraid.load(tmp_path / "plain").familiarity(X), fitted.familiarity(X))


def test_the_export_has_the_posterior_of_the_tables(adapted):
    posterior = adapted.to_arviz(2000).posterior
    assert list(posterior["class"]) == list(NAMES) and list(posterior["feature"]) == list("abcdefghij")
    low = posterior["mix"].quantile(0.05, ["chain", "draw"])
    np.testing.assert_allclose(low, adapted.class_mix()["low"], atol=0.01)


def test_corrected_rows_lose_their_site_and_keep_their_subtype(fitted, far):
    X = pd.concat([far[0], site(15, 300)[0]]).set_axis([f"row{i}" for i in range(600)])
    domains = np.repeat(["far", "near"], 300)
    corrected = fitted.correct(X, domains)
    assert corrected.index.equals(X.index) and list(corrected) == list(X)
    assert corrected.groupby(domains).mean().diff().abs().max(axis=None) < 0.35
    assert np.corrcoef(corrected["j"], X["j"])[0, 1] > 0.98


def test_familiarity_is_uniform_for_usual_rows_and_low_for_strange_ones(fitted):
    X = site(16, 500)[0]
    usual = fitted.familiarity(X)
    assert np.mean(usual < 0.05) < 0.08 and 0.4 < usual.mean() < 0.65
    new_class = X.assign(**dict.fromkeys("adg", 13.0), **dict.fromkeys("beh", 8.5))
    for strange in (np.nan * X, X + 3 * np.random.default_rng(0).normal(size=X.shape), new_class):
        assert np.mean(fitted.familiarity(strange) < 0.05) > 0.9
    with pytest.warns(InputWarning, match="look unlike the training rows"):
        fitted.predict(new_class)
    with warnings.catch_warnings(action="error"):
        fitted.predict(X)


def test_familiarity_finds_a_class_that_a_few_of_many_columns_mark(diva):
    random = np.random.default_rng(0)
    y = np.arange(1500) % 3
    X = random.normal(size=(1500, 300))
    X[:1200, :6] += 3 * np.tile(np.eye(3), 2)[y[:1200]]
    X[1200:, :6] += 2.5
    fitted = diva(max_steps=0).fit(X[:900], y[:900], np.arange(900) % 2)
    familiarity = fitted.familiarity(X[900:])
    assert np.mean(familiarity[:300, None] > familiarity[300:]) > 0.85


def test_fit_warns_when_the_domain_gives_the_class_away(diva, toy):
    with pytest.warns(InputWarning, match="domain alone tells the class of 100%"):
        diva(max_steps=0).fit(toy.features, toy.y, toy.y + 10)
    with warnings.catch_warnings(action="error"):
        diva(max_steps=0).fit(toy.features, toy.y, np.arange(60) // 3)


def test_the_temperature_undoes_a_known_exaggeration():
    logits = 2 * torch.randn(4000, 3, generator=torch.Generator().manual_seed(0))
    y = torch.multinomial(logits.softmax(1), 1, generator=torch.Generator().manual_seed(1))[:, 0]
    assert best_temperature([HeldOut(3 * logits, y, torch.ones(4000))], 1000) == pytest.approx(3, rel=0.1)


def test_a_few_lucky_labels_do_not_leave_a_classifier_of_few_labels_sure():
    y = torch.arange(10) % 2
    few, many = (best_temperature([HeldOut(4 * torch.eye(2)[y], y, torch.ones(10))], n) for n in (5, 500))
    assert few > 1.7 and many < 1.3


def test_the_doubt_grows_where_the_story_and_the_classifier_disagree():
    def doubt(n_disputed):
        opinions = Opinions(torch.zeros(2, 10, 2), torch.zeros(10, 2), torch.arange(10) < n_disputed)
        return opinions.doubt(torch.full((10,), -1))

    assert doubt(0) == pytest.approx(0.25) and 0.5 < doubt(4) < doubt(10) < 1


def test_a_sites_labels_lessen_the_doubt_only_if_the_story_explains_them():
    y = torch.arange(30) % 2
    right = 30 * (torch.eye(2)[y] - 1)
    wrong = right.flip(1)

    def doubt(as_they_are, moved, y=y):
        return Opinions(torch.stack([as_they_are, moved]), right, torch.arange(30) < 9).doubt(y).item()

    before = doubt(right, right, torch.full_like(y, -1))
    assert doubt(wrong, right) == pytest.approx(10 * before / 40)
    assert doubt(right, right) == pytest.approx(before)
    assert doubt(right, wrong) == pytest.approx((10 * before + 30) / 40)


def test_calibration_leaves_out_whole_domains_where_it_can():
    y = np.arange(60) % 2
    d = np.arange(60) // 10
    assert [set(d[out]) for out in folds(y, d, np.arange(60), 0)] == [{0, 3}, {1, 4}, {2, 5}]
    for useless in (0 * d, y):
        assert [np.bincount(y[out]).tolist() for out in folds(y, useless, np.arange(60), 0)] == [[10, 10]] * 3


@pytest.mark.slow
def test_calibration_finds_that_what_held_in_one_site_fails_in_the_next(diva):
    """Each site tells its classes apart by columns of its own, so a new site can only be guessed."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=400)
    d = np.arange(400) // 100
    X = random.normal(size=(400, 30)) + (2 * y[:, None] - 1) * random.normal(size=(4, 30))[d]
    found = [diva(max_steps=90, calibrate=on).fit(X[:300], y[:300], d[:300]) for on in (False, True)]
    raw, calibrated = (model.predict_proba(X[300:]) for model in found)
    assert raw.max(1).mean() > 0.8 and calibrated.max(1).mean() < 0.7
    np.testing.assert_array_equal(raw.argmax(1), calibrated.argmax(1))


@pytest.mark.slow
def test_the_turn_of_a_distant_site_of_images_is_found(diva):
    digits = benchmarks.rotated_digits([0, 20, 40], per_class=15)
    new = benchmarks.rotated_digits([100], per_class=15, part=1)
    model = diva(max_steps=50, batch_size=50).fit(digits.x, digits.y, digits.d)
    adapted = model.adapt(new.x)
    assert adapted.effects()["degrees"].item() == pytest.approx(80, abs=6)
    assert adapted.score(new.x, new.y) > model.score(new.x, new.y) + 0.3
    assert "degrees" in adapted.to_arviz(10).posterior and adapted.unusualness_ > 2
    assert model.adapt(benchmarks.rotated_digits([30], per_class=15, part=1).x).unusualness_ < 1
    with pytest.raises(InputError, match="no backbone"):
        model.features(new.x)


def test_a_released_model_says_how_to_get_what_it_lacks(tmp_path):
    with zipfile.ZipFile(
        Path(__file__).parents[2] / "fixtures" / "release-c2a9cbc" / "models.zip"
    ) as archive:
        archive.extractall(tmp_path)
    old = unbraid.load(tmp_path / "table-diva-domains")
    with pytest.raises(InputError, match="warm_start=True, max_steps=0"):
        old.adapt(np.zeros((3, 3)))


def test_the_command_line_adapts_to_each_site_that_the_rows_name(fitted, far, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted.save("model")
    other = site(17, 300, -FAR)
    table = pd.concat(
        [far[0].assign(site="far", truth=far[1]), other[0].assign(site="other", truth=other[1])]
    )
    table = table.sample(frac=1, random_state=0).set_axis(pd.Index([f"r{i}" for i in range(600)], name="id"))
    table.to_csv("new.csv")
    table.drop(columns="site").to_csv("bare.csv")
    table[["site"]].rename(columns={"site": "ward"})[::-1].to_csv("wards.csv")

    succeeds("predict model new.csv -o plain.csv")
    (2 * far[0]).to_csv("units.csv")
    assert "look unlike the training rows" in succeeds("predict model units.csv -o units-out.csv").err
    assert "Adapted to other, from 300" in succeeds("predict model new.csv -o out.csv --adapt").out
    succeeds("predict model bare.csv -o same.csv --adapt --domains wards.csv --domain ward")
    plain, out, same = (pd.read_csv(f"{name}.csv", index_col=0) for name in ("plain", "out", "same"))
    assert np.mean(out["predicted"] == table["truth"]) > 0.9 > np.mean(plain["predicted"] == table["truth"])
    assert (out["domain"] == table["site"]).all() and out["familiarity"].equals(plain["familiarity"])
    pd.testing.assert_frame_equal(out, same)
    assert "--adapt" in refused("predict model new.csv -o no.csv --domain site")

    cells = anndata.AnnData(table[far[0].columns], obs=table[["site"]].assign(ward=table["site"]))
    cells.write_h5ad("new.h5ad")
    for flags in ("", "--domain ward", "--domains new.h5ad"):
        succeeds(f"predict model new.h5ad -o cells.csv --overwrite --adapt {flags}")
        pd.testing.assert_frame_equal(pd.read_csv("cells.csv", index_col=0), out)
