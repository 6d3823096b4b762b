"""Fitting again: warm starts, and checkpoints of another model."""

import numpy as np
import pyro.distributions as dist
import pytest

import unbraid
from unbraid import InputError
from unbraid.guides import GaussianHead
from unbraid.inference import NonFiniteLoss


def test_a_warm_start_takes_more_votes_and_keeps_its_held_out_pairs(toy, rovae):
    ranker = rovae(trust="mixture", warm_start=True, validation_fraction=0.2, random_state=None)
    first = ranker.fit(toy.features, toy.votes[:400]).held_out_
    second = ranker.fit(toy.features, toy.votes).held_out_
    np.testing.assert_array_equal(second[:400], first)
    assert ranker.model_.trust.n_votes == ranker.guide_.trust_posterior.n_votes == (~second).sum()


def test_a_warm_start_takes_more_labels_and_never_validates_on_trained_rows(toy, diva):
    classifier = diva(warm_start=True, validation_fraction=0.2, random_state=None)
    first = classifier.fit(toy.features, toy.some_y).held_out_
    np.testing.assert_array_equal(classifier.fit(toy.features, toy.y).held_out_, first)
    frequencies = np.bincount(toy.y[~first]) / (~first).sum()
    np.testing.assert_allclose(classifier.model_.prior_class().probs, frequencies, rtol=1e-6)
    with pytest.raises(InputError, match="what the last fit held out"):
        classifier.fit(toy.features[:50], toy.y[:50])


def test_each_round_sees_other_rows(toy, diva):
    seen = set()
    classifier = diva(
        warm_start=True,
        max_steps=1,
        batch_size=5,
        augment=lambda x: seen.update(x.sum((1, 2, 3)).tolist()) or x,
    )
    for _ in range(4):
        classifier.fit(toy.images, toy.y)
    assert len(seen) > 10


def test_a_failed_warm_start_leaves_the_earlier_fit(toy, rovae):
    ranker = rovae(warm_start=True).fit(toy.features, toy.pairs)
    before = ranker.predict(toy.features)
    with pytest.raises(NonFiniteLoss):
        ranker.set_params(learning_rate=1e30).fit(toy.features, toy.pairs)
    np.testing.assert_array_equal(ranker.predict(toy.features), before)


def test_a_warm_start_refuses_new_parts(toy, rovae):
    ranker = rovae(warm_start=True).fit(toy.features, toy.pairs)
    with pytest.raises(InputError, match="parts has changed"):
        ranker.set_params(parts={"prior_u": lambda: dist.StudentT(3.0)}).fit(toy.features, toy.pairs)


def test_a_checkpoint_of_other_parts_or_an_earlier_round_is_refused(toy, rovae, tmp_path):
    def fit(ranker):
        return ranker.fit(toy.features, toy.pairs, checkpoint=tmp_path / "checkpoint")

    def student(df):
        return {"prior_v": lambda: dist.StudentT(df).expand([16]).to_event(1)}

    first = fit(rovae(parts=student(3.0)))
    assert fit(rovae(parts=student(3.0))).history_.equals(first.history_)
    for parts in (None, student(5.0)):
        with pytest.raises(InputError, match="other parts"):
            fit(rovae(parts=parts))
    with pytest.raises(InputError, match="other seed"):
        fit(first.set_params(warm_start=True))


def test_a_stock_class_with_other_settings_counts_as_a_part_of_your_own(toy, rovae, tmp_path):
    ranker = rovae(warm_start=True).fit(toy.features, toy.pairs)
    ranker.guide_.encoder_u = GaussianHead(offset=1.0)
    ranker.fit(toy.features, toy.pairs).save(tmp_path)
    with pytest.raises(InputError, match="'encoder_u'"):
        unbraid.load(tmp_path)
    loaded = unbraid.load(tmp_path, device="cpu", parts={"encoder_u": GaussianHead(offset=1.0)})
    assert loaded.scores().equals(ranker.scores())
