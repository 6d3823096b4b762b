"""Each kind of posterior gives the same answers whenever it is read, and takes its own arrays back."""

import copy

import numpy as np
import pytest
import torch

import unbraid
from unbraid.inference.ranking.posterior.amortized import GuidePosterior
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.posterior.story_run import StoryRun

pytestmark = pytest.mark.filterwarnings("ignore:The chains may not", "ignore:arviz.loo", "ignore:The ranking")

VOTES = 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]] + 5 * [[2, 3]] + [[3, 0]]
KINDS = {
    GaussianPosterior: {},
    SampledPosterior: {"inference": "nuts", "chains": 1, "draws": 12},
    GuidePosterior: {"inference": "svi"},
}


@pytest.fixture(scope="module")
def fits(rovae):
    return {kind: rovae(trust="gaussian", **params).fit(None, VOTES) for kind, params in KINDS.items()}


def answers(posterior):
    return {
        "scores": posterior.fitted.table(list("abcd")).to_numpy(),
        "chances": posterior.chances(posterior.raw, posterior.data),
        "trust": posterior.trust_columns(np.arange(len(VOTES))).to_numpy(),
        "left_out": posterior.leave_one_out(),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_reading_a_posterior_changes_nothing(fits, kind):
    posterior = fits[kind].posterior_
    assert type(posterior) is kind
    state = copy.deepcopy(posterior.arrays())
    first = answers(posterior)
    fits[kind].to_arviz(4)
    fits[kind].annotators()
    np.testing.assert_equal(answers(posterior), first)
    np.testing.assert_equal(posterior.arrays(), state)


def test_an_interrupted_answer_leaves_the_story_as_it_was(fits, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    posterior = fits[SampledPosterior].posterior_
    assert posterior.model.sites
    state = copy.deepcopy(posterior.arrays())
    monkeypatch.setattr(StoryRun, "code_chances", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps its last traceback
        posterior.chances(posterior.raw, posterior.data)
    np.testing.assert_equal(posterior.arrays(), state)
    del kept


def test_training_the_guide_further_does_not_move_a_posterior_taken_before(rovae):
    ranker = rovae(trust="gaussian", inference="svi").fit(None, VOTES)
    posterior = ranker.posterior_
    first = answers(posterior)
    with torch.no_grad():
        for parameter in ranker.guide_.parameters():
            parameter.add_(1.0)
    np.testing.assert_equal(answers(posterior), first)


@pytest.mark.parametrize("kind", [GaussianPosterior, SampledPosterior])
def test_a_posterior_takes_its_own_arrays_back(fits, kind, tmp_path):
    posterior = fits[kind].posterior_
    fits[kind].save(tmp_path)
    again = unbraid.load(tmp_path, device="cpu").posterior_
    np.testing.assert_equal(again.arrays(), posterior.arrays())
    np.testing.assert_equal(answers(again), answers(posterior))


def test_the_seeded_prior_of_opened_chains_is_that_of_the_fit(rovae, toy, tmp_path):
    ranker = rovae(trust="mixture", **KINDS[SampledPosterior]).fit(None, toy.sided_votes()[:40])
    assert len(ranker.posterior_.model.sites) > 3
    ranker.save(tmp_path)
    assert unbraid.load(tmp_path, device="cpu").to_arviz(2).prior.equals(ranker.to_arviz(2).prior)
