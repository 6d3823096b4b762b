"""The default posterior: its intervals cover, and it answers the questions that analysts ask."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import special, stats

import unbraid
from unbraid import InputError, InputWarning
from unbraid.analysis import interval_coverage, pair_error
from unbraid.data import benchmarks, noise
from unbraid.experiments.rovae.posterior import simulate
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models.rovae.trust_component import as_trust

FAULTS = Path(__file__).parents[2] / "fixtures" / "inputs" / "faults"


@pytest.fixture(scope="module")
def full(rovae):
    """Makes a ROVAE with the default length of training."""
    return lambda **params: rovae(**{"max_steps": None} | params)


def test_simulation_based_calibration(full):
    """Scores and votes are drawn from the model, so the truth's place in its posterior must be uniform."""
    places, pairs = [], np.arange(100).reshape(-1, 2)  # differences, since all scores share one shift
    for seed in range(10):
        u, votes = simulate(100, 1000, 1, seed)
        mean, std = full().fit(None, votes).posterior_.fitted.margins(pairs)
        places.append(special.ndtr((u[0::2] - u[1::2] - mean) / std))
    places = np.concatenate(places)
    assert np.mean(np.abs(places - 0.5) < 0.45) == pytest.approx(0.9, abs=0.04)
    assert stats.kstest(places, "uniform").pvalue > 0.01


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.slow
def test_intervals_cover_fitted_and_new_rows_of_a_table(full, curved):
    random = np.random.default_rng(0)
    x = random.normal(size=(1600, 6))
    t = (np.abs(x[:, 0]) * 2 if curved else x[:, :3].sum(1) * 0.7) + 0.6 * random.normal(size=1600)
    pairs, wrong = noise.flip_noise(t[:600], 2500, 0.2, 0)
    ranker = full().fit(x[:600], pairs)
    for table, truth in ((ranker.scores(), t[:600]), (ranker.scores(x[600:]), t[600:])):
        assert 0.84 < interval_coverage(table["score"], table["std"], truth) < 0.96
        assert pair_error(table["score"], table["std"], truth) < 0.04
        assert stats.spearmanr(table["score"], truth).statistic > 0.78
    assert 1 - ranker.annotators()["reliability"].item() == pytest.approx(wrong.mean(), abs=0.03)
    assert unbraid.analysis.calibration_error(ranker.trust()["p_wrong"], wrong) < 0.04


@pytest.mark.slow
def test_the_gaussian_model_finds_the_true_share_of_the_residual(full):
    random = np.random.default_rng(1)
    x = random.normal(size=(800, 8))
    t = x[:, :3].sum(1) + 1.2 * random.normal(size=800)
    ranker = full(trust="gaussian").fit(x, noise.flip_noise(t, 3000, 0.2, 1).pairs)
    assert ranker.posterior_.model.prior.shares()[2].item() == pytest.approx(1.44 / 4.44, abs=0.08)


@pytest.mark.slow
def test_intervals_cover_where_the_features_leave_no_residual_but_the_networks_err(full):
    random = np.random.default_rng(0)
    x = random.normal(size=(1200, 8))
    t = 2 * np.abs(x[:, 0]) + x[:, 1] * x[:, 2]
    ranker = full(trust="gaussian").fit(x[:800], noise.flip_noise(t[:800], 3000, 0.2, 0).pairs)
    assert ranker.predict().std() == pytest.approx(1, abs=0.2)
    assert interval_coverage(*ranker.predict(x[800:], return_std=True), t[800:]) > 0.75


def test_the_measures_of_coverage_know_narrow_and_wide_intervals():
    random = np.random.default_rng(0)
    mean = random.normal(size=4000)
    truth, std = np.exp(mean + 0.5 * random.normal(size=4000)), np.full(4000, 0.5)
    assert interval_coverage(mean, std, truth) == pytest.approx(0.9, abs=0.02)
    assert interval_coverage(mean, std / 5, truth) < 0.35
    assert pair_error(mean, std, truth) < 0.01 < 0.1 < pair_error(mean, 5 * std, truth)


@pytest.mark.slow
def test_stock_rovae_learns_from_pixels(rovae):
    train, test = benchmarks.digit_angles(classes=(1, 7), copies=2).split(0.3)
    ranker = rovae(max_steps=120).fit(train.x, noise.flip_noise(train.t, 2000, 0.1, 0).pairs)
    assert stats.spearmanr(ranker.predict(test.x), test.t).statistic > 0.8


@pytest.mark.parametrize(
    ("params", "untouched"),
    [({}, 0.5 + 0.5 / 9), ({"augment": "shift"}, 1 / 9), ({"objective": "paper"}, 1 / 9)],
)
def test_the_default_leaves_half_of_the_images_in_place(rovae, params, untouched):
    """At 16 pixels a side, one of the nine shifts moves nothing."""
    images, seen = np.random.default_rng(0).random((200, 16, 16), dtype=np.float32), []
    originals = torch.from_numpy(images).flatten(1)

    class Features(torch.nn.Sequential):
        def forward(self, x):
            if self.training:
                seen.append((x.flatten(1)[:, None] == originals).all(2).any(1))
            return super().forward(x)

    parts = {"features": Features(torch.nn.Flatten(), torch.nn.Linear(256, 4))}
    rovae(max_steps=10, parts=parts, **params).fit(images, np.arange(200).reshape(-1, 2))
    assert torch.cat(seen).float().mean() == pytest.approx(untouched, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_a_ladder_and_many_ties_come_out_right(full, seed):
    ladder = full(random_state=seed).fit(None, FAULTS / "ladder.csv")
    assert ladder.predict().is_monotonic_decreasing and ladder.trust()["p_wrong"].max() < 0.05
    u = full(random_state=seed, max_steps=300).fit(None, FAULTS / "many_ties.csv").predict()
    assert u["a"] == pytest.approx(u["z"], abs=0.1) and u["z"] > u["b"] + 0.3 > u["c"] + 0.6


def test_an_item_with_many_votes_follows_them_and_is_known_again(toy, full):
    lowest = int(toy.t.argmin())
    others = toy.pairs[(toy.pairs != lowest).all(1)]
    wins = np.column_stack([np.full(118, lowest), np.tile(np.delete(np.arange(60), lowest), 2)])
    ranker = full(max_steps=60).fit(toy.features, np.concatenate([others, wins]))
    assert ranker.ranks()["rank"].iloc[lowest] <= 10
    np.testing.assert_allclose(ranker.predict(toy.features[::-1])[::-1], ranker.predict())
    np.testing.assert_allclose(ranker.encode(toy.features)["u"], ranker.predict(), atol=1e-5)
    alike = toy.features[[lowest]] + 0.5
    assert ranker.predict(alike)[0] < ranker.predict().iloc[lowest]
    assert ranker.predict(alike, return_std=True)[1] > ranker.scores()["std"].iloc[lowest]
    assert ranker.p_better(toy.features[:1], toy.features[:1])[0] == 0.5


def test_equal_rows_are_told_apart_by_id_alone(full):
    X = pd.DataFrame({"size": np.arange(40) % 4}, [f"i{k}" for k in range(40)])
    pairs = noise.sample_pairs(np.arange(40), 400, 0)
    ranker = full(max_steps=10).fit(X, pairs)
    pd.testing.assert_frame_equal(ranker.scores(X), ranker.scores())
    assert ranker.scores(X.add_prefix("new ", axis=0))["score"].round(5).nunique() == 4


def test_a_new_row_is_not_taken_for_the_equal_one_at_its_position(full):
    random = np.random.default_rng(0)
    fitted, new = random.integers(2, size=(2, 80, 3)).astype(float)
    ranker = full(max_steps=10).fit(fitted, noise.sample_pairs(random.normal(size=80), 1500, 0))
    assert (fitted == new).all(1).any() and ranker.scores(new)["score"].round(5).nunique() == 8
    np.testing.assert_allclose(ranker.predict(fitted), ranker.predict())


def test_duplicates_do_not_hide_the_other_fitted_rows(toy, full):
    ranker = full(max_steps=10).fit(np.concatenate([toy.features, toy.features[:20]]), toy.pairs)
    np.testing.assert_allclose(ranker.predict(toy.features[20:]), ranker.predict()[20:60])


def test_one_fitted_row_does_not_widen_all_the_new_ones(toy, full):
    ranker = full(max_steps=3).fit(toy.features, toy.pairs)
    rows = np.concatenate([toy.features[:2], toy.features + 1])
    scores, alone = ranker._scores(rows)[0], ranker.posterior_.raw
    assert scores.loadings.shape == (62, 4)
    np.testing.assert_allclose(scores.margins(np.array([[0, 1]])), alone.margins(np.array([[0, 1]])))
    draws = scores.draws(np.arange(20_000), np.random.default_rng(0))
    np.testing.assert_allclose(draws.std(0), scores.std, rtol=0.03)


def test_ranks_and_the_chances_of_a_pair(full):
    votes = np.array(600 * [[0, 1]] + 400 * [[1, 0]] + 20 * [[1, 2]] + 10 * [[3, 2], [3, 1], [0, 3], [3, 0]])
    ranker = full(trust="none").fit(None, votes)
    assert ranker.compare([0], [1])[0] == pytest.approx(0.6, abs=0.02)
    assert ranker.p_better([0], [1])[0] > 0.999
    ranks = ranker.ranks()
    assert ranks.loc["2"].tolist() == [4, 4, 4, 0] and ranks["p_best"].sum() == pytest.approx(1)
    assert ranks.loc["3", "p_best"] == pytest.approx(ranker.p_better([3], [0])[0], abs=0.03)
    np.testing.assert_allclose(ranker.outcomes([0], [1]).iloc[0], [0.6, 0, 0.4], atol=0.02)


@pytest.mark.filterwarnings("ignore::unbraid.InputWarning")
@pytest.mark.parametrize("trust", ["crowd", "mixture", "gaussian", "none"])
def test_habits_of_annotators_are_found_and_count_as_guesses(toy, full, trust):
    votes = toy.sided_votes().query("annotator in ('careful', 'careful too')")
    habits = [votes[:60].assign(annotator=f"always {word}", winner=word) for word in ("tie", "left")]
    ranker = full(trust=trust).fit(None, pd.concat([votes, *habits]))
    table = ranker.annotators()
    assert table.loc[["careful", "careful too"], "reliability"].min() > 0.88
    np.testing.assert_allclose(table.loc[["always tie", "always left"], "reliability"], 0.5, atol=0.07)
    assert table.loc["always tie", "tie_tendency"] > 0.85 > 0.1 > table.loc["careful", "tie_tendency"]
    assert table.loc["always left", "side_bias"] > 0.75 > 0.1 > abs(table.loc["careful", "side_bias"])
    if trust in ("crowd", "mixture"):
        worst, best = [toy.t.argmin()], [toy.t.argmax()]
        assert ranker.outcomes(worst, best, "always left")["win"][0] > 0.8
        assert ranker.outcomes(worst, best, "always tie")["tie"][0] > 0.8
        assert ranker.outcomes(worst, best, "careful")["loss"][0] > 0.85


@pytest.mark.parametrize("cause", ["closeness", "dull items"])
def test_ties_move_the_scores_only_if_they_help_to_predict_winners(full, cause, tmp_path):
    random = np.random.default_rng(0)
    u, dull = random.normal(size=30), np.arange(30) % 3 > 0
    left, right = np.array([random.choice(30, 2, replace=False) for _ in range(3000)]).T
    seen = 1.5 * (u[left] - u[right]) + random.logistic(size=3000)
    tie = np.abs(seen) < 1 if cause == "closeness" else dull[left] & dull[right] & (random.random(3000) < 0.8)
    winner = np.where(tie, "tie", np.where(seen > 0, "left", "right"))
    votes = pd.DataFrame({"annotator": np.arange(3000) % 5, "left": left, "right": right, "winner": winner})
    full().fit(None, votes).save(tmp_path)
    ranker = unbraid.load(tmp_path)
    assert stats.spearmanr(ranker.predict()[[str(i) for i in range(30)]], u).statistic > 0.95
    worst, best = str(u.argmin()), str(u.argmax())
    alike, apart = ranker.outcomes([best, best], [best, worst])["tie"]
    assert (alike > 1.5 * apart) == (cause == "closeness")


def test_the_log_likelihood_of_a_fitted_vote_is_that_of_a_fit_without_it(toy, full):
    ranker = full(trust="none").fit(None, toy.votes)
    without = full(trust="none").fit(None, toy.votes[6:]).log_likelihood(None, toy.votes[:6])
    np.testing.assert_allclose(ranker.log_likelihood()[:6], without, atol=0.06)
    assert ranker.log_likelihood(None, toy.votes).mean() > ranker.log_likelihood().mean() + 0.03


def test_a_vote_is_not_predicted_by_what_it_says_of_its_own_annotator(toy, full):
    order = np.argsort(toy.t)
    lone = pd.DataFrame({"annotator": list("abcdef"), "winner": order[:6], "loser": order[-6:]})  # all wrong
    votes = pd.concat([toy.votes.query("annotator != 'reversed'"), lone])
    found = full(reliability_prior=(4, 1)).fit(None, votes).log_likelihood()[-6:]
    assert 0.17 < np.exp(found).mean() < 0.28  # the prior gives a wrong vote 1/5, and the posterior 1/3


def test_a_first_tie_is_a_surprise_and_not_an_impossibility(toy, full):
    tie = pd.DataFrame({"left": ["0"], "right": ["1"], "winner": ["tie"]})
    assert full().fit(None, toy.pairs).log_likelihood(None, tie)[0] == pytest.approx(np.log(0.5 / 600))


def test_cross_validation_prefers_the_true_trust_model(toy, full):
    rankers = {name: full(trust=name, max_steps=25) for name in ("none", "mixture")}
    for X, by in ((None, "votes"), (toy.features, "items")):
        table = unbraid.cross_validate_votes(rankers, X, toy.votes, by=by, folds=2)
        assert table.index[0] == "mixture" and table.loc["none", "difference"] < -3 * table.loc["none", "se"]
        assert table["votes"].iloc[0] == pytest.approx(600 if by == "votes" else 300, rel=0.15)
    with pytest.raises(InputError, match="needs features"):
        unbraid.cross_validate_votes(rankers, None, toy.votes, by="items")


@pytest.mark.parametrize("trust", ["crowd", "none", "gaussian", "mixture"])
def test_a_featureless_batch_is_the_joint_density(toy, full, trust):
    ranker = full(trust=trust).fit(None, toy.votes)
    trace = pyro.poutine.trace(ranker.model_).get_trace(**ranker.batch(None, toy.votes))
    scales = [torch.as_tensor(site["scale"]) for site in trace.nodes.values() if site["type"] == "sample"]
    assert all(torch.allclose(scale.float(), torch.ones(())) for scale in scales)
    assert ranker.model_.prior_u().scale == ranker.posterior_.model.prior()[1]


def test_the_score_guide_is_a_pyro_guide_of_the_score_model(toy, full):
    posterior = full(max_steps=20).fit(toy.features, toy.votes).posterior_
    batch = posterior.batch()
    draws = pyro.infer.Predictive(posterior.guide, num_samples=2000, parallel=True)(**batch)["u"].reshape(
        2000, -1
    )
    np.testing.assert_allclose(draws.std(0), posterior.raw.std, rtol=0.1)
    elbo = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1, num_particles=5)
    assert 0.2 < elbo.loss(posterior.model, posterior.guide, **batch) / 600 < np.log(2)


@pytest.mark.filterwarnings("ignore:The chains may not")
def test_nuts_gives_chains_that_agree_with_the_fast_fit(full, tmp_path):
    votes = np.array(6 * [[0, 1]] + 3 * [[1, 0]] + 4 * [[1, 2]] + 2 * [[2, 1]])
    fast = full(trust="none").fit(None, votes).scores()
    full(trust="none", inference="nuts", chains=2, draws=200).fit(None, votes).save(tmp_path)
    ranker = unbraid.load(tmp_path)
    np.testing.assert_allclose(ranker.scores()[["score", "std"]], fast[["score", "std"]], atol=0.15)
    data = ranker.to_arviz()
    assert data.posterior["u"].shape == (2, 200, 3) and data.posterior.attrs["inference_method"] == "NUTS"
    assert data.sample_stats["diverging"].shape == (2, 200)
    u = data.posterior["u"].values.reshape(-1, 3)
    np.testing.assert_allclose(u.mean(0), ranker.predict(), atol=1e-5)
    assert ranker.trust()["p_wrong"][0] == pytest.approx(np.mean(u[:, 0] < u[:, 1]), abs=0.04)


def test_short_chains_get_a_warning_and_score_new_items(toy, full):
    with pytest.warns(UserWarning, match="R-hat"):
        ranker = full(inference="nuts", chains=2, draws=4, max_steps=10).fit(
            toy.features[:10], [[0, 1], [2, 3]] * 5
        )
    assert ranker.scores(toy.features[5:20])["std"].gt(0).all()


@pytest.mark.parametrize(("features", "inference"), [(True, "ep"), (False, "ep"), (False, "svi")])
def test_a_warm_start_takes_reordered_votes_new_annotators_and_new_items(
    toy, full, features, inference, tmp_path
):
    early = toy.votes.query("annotator != 'reversed' and winner < 50 and loser < 50")
    ranker = full(warm_start=True, inference=inference, max_steps=80)
    ranker.fit(toy.features[:50] if features else None, early)
    known = list(ranker.annotators().index)
    ranker.fit(toy.features if features else None, toy.votes[::-1]).save(tmp_path)
    table = unbraid.load(tmp_path).annotators()
    assert list(table.index) == [*known, "reversed"]
    assert table["reliability"]["reversed"] < 0.4 < 0.8 < table["reliability"]["careful"]
    assert stats.spearmanr(ranker.predict()[[str(i) for i in range(60)]], toy.t).statistic > 0.9


def test_the_papers_objective_has_no_schedule_and_no_second_stage(toy, rovae):
    paper = rovae(objective="paper").fit(toy.features, toy.pairs)
    unscheduled = rovae(beta_w=1.0, inference="svi").fit(toy.features, toy.pairs)
    pd.testing.assert_frame_equal(paper.history_, unscheduled.history_)
    with torch.no_grad():
        q = paper.guide_.encoder_u(paper.guide_.features(paper.batch(toy.features, toy.pairs)["x"]))
    np.testing.assert_allclose(paper.scores()[["score", "std"]].T, [q.mean, q.stddev], atol=1e-6)
    with pytest.raises(InputError, match="SVI alone"):
        rovae(objective="paper", inference="nuts").fit(None, toy.pairs)


@pytest.mark.parametrize("inference", ["ep", "svi"])
def test_training_the_guide_by_hand_changes_no_table_until_use_guide(toy, rovae, inference, tmp_path):
    ranker = rovae(inference=inference).fit(toy.features[:50], toy.pairs[toy.pairs.max(1) < 50])
    posterior, scores, new = ranker.posterior_, ranker.scores(), ranker.predict(toy.features[50:])
    with torch.no_grad():
        ranker.guide_.encoder_u.linear.bias.add_(100)
    ranker.save(tmp_path)
    for unchanged in (ranker, unbraid.load(tmp_path, device="cpu")):
        pd.testing.assert_frame_equal(unchanged.scores(), scores)
        shift = 100 if inference == "svi" else 0  # there, the guide is what scores an X
        np.testing.assert_allclose(unchanged.predict(toy.features[50:]), new + shift, atol=1e-4)
    assert ranker.posterior_ is posterior
    with pytest.raises(InputError, match="the 50 items of fit"):
        ranker.use_guide(toy.features)
    ranker.use_guide(toy.features[:50]).save(tmp_path)
    assert ranker.inference_.engine == "svi" and unbraid.load(tmp_path).predict().min() > 90


@pytest.mark.parametrize("how", ["scale", "mask", "factor"])
def test_a_trust_component_that_weights_its_votes_is_honoured(toy, rovae, how):
    reversed_one = rovae().fit(None, toy.votes).votes_.annotators.index("reversed")

    def trust(margin, vote, annotator, alpha):
        counts = annotator == reversed_one
        weigh = {"scale": pyro.poutine.scale(scale=1e-6 + counts), "mask": pyro.poutine.mask(mask=counts)}
        with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
            with weigh.get(how, pyro.poutine.scale(scale=1.0)):
                pyro.sample("vote", pyro.distributions.Bernoulli(logits=margin), obs=vote)
            if how == "factor":
                pyro.factor("turn", -2 * margin.tanh())

    ranker = rovae(trust="none", parts={"trust": trust}, chains=1, draws=60).fit(None, toy.votes)
    assert stats.spearmanr(ranker.predict()[[str(i) for i in range(60)]], toy.t).statistic < -0.3
    assert "weights its votes" in ranker.inference_.reason


def test_a_latent_whose_prior_reads_the_margin_cannot_be_integrated_out():
    def story(margin, vote, annotator, alpha):
        with pyro.plate("votes", margin.shape[-1]):
            seen = pyro.sample("seen", pyro.distributions.Normal(margin, 1.0))
            pyro.sample("vote", pyro.distributions.Bernoulli(logits=seen), obs=vote)

    assert not BoundTrust(as_trust(story), torch.ones(1)).can_answer()
    assert BoundTrust(unbraid.models.GaussianTrust(), torch.ones(1)).can_answer()


@pytest.mark.parametrize("first", ["ep", "svi"])
@pytest.mark.slow
def test_a_warm_start_on_shuffled_rows_stays_honest(rovae, first):
    """The features are noise, so any share of the scores that they get was learned by heart."""
    random = np.random.default_rng(0)
    x, t, order = random.normal(size=(120, 40)), random.normal(size=120), random.permutation(120)
    pairs = noise.sample_pairs(t, 1500, 0)
    ranker = rovae(trust="mixture", warm_start=True, inference=first, max_steps=200).fit(x, pairs)
    ranker.set_params(inference="ep", max_steps=20).fit(x[order], np.argsort(order)[pairs])
    assert (
        ranker.predict(random.normal(size=(50, 40)), return_std=True)[1].min() > 0.8 * ranker.predict().std()
    )


def test_a_fit_without_features_trains_no_guide(toy, rovae):
    ranker = rovae().fit(None, toy.votes)
    assert ranker.history_.empty and not list(ranker.guide_.parameters())
    with pytest.raises(InputError, match=r"posterior_\.guide"):
        ranker.guide_(**ranker.batch(None, toy.votes))
    with pytest.raises(InputError, match="inference='svi'"):
        ranker.use_guide()


@pytest.mark.parametrize("stray", [{"alpha": 9.0}, {"beta": 9.0}, {"elbo": pyro.infer.Trace_ELBO()}])
def test_an_argument_of_svi_does_not_choose_svi(toy, rovae, stray):
    with pytest.warns(InputWarning, match=f"{next(iter(stray))} has no effect"):
        ranker = rovae(**stray).fit(None, toy.votes)
    pd.testing.assert_frame_equal(ranker.scores(), rovae().fit(None, toy.votes).scores())


def test_a_featureless_prior_of_ones_own_is_honoured(toy, rovae):
    parts = {"prior_u": lambda: pyro.distributions.Normal(5.0, 0.1)}
    with pytest.warns(InputWarning, match="prior_u. NUTS runs in its place"):
        ranker = rovae(parts=parts, inference="ep", chains=1, draws=20).fit(None, toy.pairs)
    assert ranker.predict().mean() > 3


@pytest.mark.parametrize(
    "idle", [{"mu_w": 3.0}, {"alpha_d": 1.0}, {"learning_rate": 0.1}, {"draws": 9}, {"augment": "zoom"}]
)
def test_an_argument_without_effect_is_named(toy, rovae, idle):
    with pytest.warns(InputWarning, match=f"{next(iter(idle))} has no effect"):
        rovae(trust="mixture", **idle).fit(None, toy.pairs)


def test_a_hold_out_leaves_every_item_linked(rovae):
    chain = [[i, i + 1] for i in range(9)]
    with pytest.warns(InputWarning, match="Only 1 of 5 pairs"):
        ranker = rovae(validation_fraction=0.5).fit(None, [*chain, [0, 2]])
    assert ranker.held_out_.sum() == 1 and not ranker.held_out_[2:9].any()


def test_a_hold_out_that_must_stay_empty_stops_nothing(rovae):
    ranker = rovae(validation_fraction=0.3, patience=2, warm_start=True, inference="svi")
    for _ in range(2):
        with pytest.warns(InputWarning, match="Only 0 of"):
            assert ranker.fit(None, [[i, i + 1] for i in range(9)]).validation_score_ is None
