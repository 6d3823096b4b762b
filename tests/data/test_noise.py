import numpy as np
import pytest
from scipy.stats import norm

from unbraid.data import InputError, noise

T = np.random.default_rng(0).normal(size=300)


def test_pairs_are_uniform_among_items_that_differ():
    pairs, counts = np.unique(noise.sample_pairs([1, 0, 2, 0], 20_000, 0), axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 1], [0, 3], [2, 0], [2, 1], [2, 3]]
    assert counts / 20_000 == pytest.approx(0.2, abs=0.01)


def test_one_different_item_among_a_million_wins_every_pair():
    t = np.zeros(1_000_000)
    t[123] = 1
    assert (noise.sample_pairs(t, 50, 0)[:, 0] == 123).all()


@pytest.mark.parametrize("rate", [0, 0.2, 1])
def test_flips_occur_at_the_rate_and_are_marked(rate):
    pairs, wrong = noise.flip_noise(T, 10_000, rate, 0)
    assert wrong.mean() == pytest.approx(rate, abs=0.015)
    np.testing.assert_array_equal(wrong, T[pairs[:, 0]] < T[pairs[:, 1]])


def test_gaussian_noise_acts_on_both_standardized_values():
    t = np.array([100.0, 700.0])  # -1 and 1 once standardized
    pairs, wrong = noise.gaussian_noise(t, 40_000, 2.0, 0)
    assert wrong.mean() == pytest.approx(norm.cdf(-2 / np.sqrt(2 * 2.0)), abs=0.007)
    np.testing.assert_array_equal(wrong, pairs[:, 0] == 0)


def test_each_annotator_errs_at_their_own_rate():
    rates = {"careful": 0.05, "careless": 0.5, "reversed": 0.95}
    votes, wrong = noise.annotator_noise(T, 9000, rates, 0)
    assert list(votes) == ["annotator", "winner", "loser"]
    np.testing.assert_array_equal(wrong, T[votes["winner"]] < T[votes["loser"]])
    assert votes.assign(x=wrong).groupby("annotator")["x"].mean().to_dict() == pytest.approx(rates, abs=0.03)
    assert set(noise.annotator_noise(T, 50, [0, 1], 0).votes["annotator"]) == {"a0", "a1"}


@pytest.mark.parametrize("simulate", [noise.flip_noise, noise.gaussian_noise])
def test_the_seed_decides_the_pairs(simulate):
    first, again, other = (simulate(T, 50, 0.3, seed).pairs for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def test_scanners_are_distinct_and_keep_shape_and_type():
    count = len(noise.SCANNERS)
    images = np.zeros((count, 1, 12, 12), np.uint8)
    images[..., 4:8, 4:8] = 200
    scans = noise.simulate_scanners(images, np.arange(count), 0)
    assert scans.shape == images.shape and scans.dtype == np.uint8
    np.testing.assert_array_equal(scans[0], images[0])
    np.testing.assert_array_equal(scans, noise.simulate_scanners(images, np.arange(count), 0))
    distances = np.abs(scans[:, None].astype(float) - scans).mean(axis=(2, 3, 4))
    assert distances[np.triu_indices(count, 1)].min() > 5


def test_blur_stays_within_one_image_and_channel():
    images = np.zeros((2, 3, 8, 8), np.float32)
    images[0, 0, 4, 4] = 1
    scans = noise.simulate_scanners(images, "soft", scanners={"soft": noise.Scanner(blur=1)})
    assert scans[0, 0, 4, 5] > 0 and scans.sum() == pytest.approx(scans[0, 0].sum())
    assert scans.dtype == np.float32 and images.sum() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noise.sample_pairs([1, 1], 5), "two different"),
        (lambda: noise.sample_pairs([1, np.nan], 5), "finite"),
        (lambda: noise.flip_noise(T, -1, 0.1), "negative"),
        (lambda: noise.flip_noise(T, 5, 20), "rate"),
        (lambda: noise.gaussian_noise(T, 5, -1), "variance"),
        (lambda: noise.annotator_noise(T, 5, []), "error_rates"),
        (lambda: noise.simulate_scanners(np.zeros((2, 4, 4)), "x"), "Choose from clean"),
        (lambda: noise.simulate_scanners(np.zeros((2, 4, 4)), [0, 1, 2]), "each of the 2"),
        (lambda: noise.simulate_scanners(np.full((2, 4, 4), 9.0), 0), "Rescale"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
