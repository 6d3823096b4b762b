import numpy as np
import pytest

from unbraid.analysis import metrics
from unbraid.data import InputError

RNG = np.random.default_rng(0)
T, NOISE = RNG.normal(size=4000), RNG.normal(size=(4000, 3))


def test_mig_of_two_known_bits():
    high, low = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 25)
    t, constant = 2 * high + low, np.zeros(100)
    assert metrics.mig(t, constant, t) == pytest.approx(1)
    assert metrics.mig(high, constant, t) == pytest.approx(0.5)
    assert metrics.mig(t, np.column_stack([high, low]), t) == pytest.approx(0.5)
    assert metrics.mig(constant, t, t) == pytest.approx(-1)
    assert metrics.mig(t, np.empty((100, 0)), t) == pytest.approx(1)


def test_mig_of_continuous_values_ignores_monotone_changes():
    assert metrics.mig(-np.exp(3 * T), NOISE, T) == pytest.approx(1, abs=0.03)
    assert metrics.mig(NOISE[:, 0], NOISE[:, 1:], T) == pytest.approx(0, abs=0.01)
    u = T + NOISE[:, 0]
    assert metrics.mig(u, NOISE, T) == metrics.mig(u**3, NOISE, T)


def test_knn_r2_averages_five_neighbours():
    u, t = np.r_[0:5, 100:105], np.r_[0:5, 10:15]  # predicts 2 and 12
    assert metrics.knn_r2(u, t, [2, 102], [1, 13]) == pytest.approx(1 - 2 / 72)


def test_knn_kappa_corrects_for_chance():
    u, t = np.r_[0:5, 100:105], np.repeat([0.5, 7.5], 5)
    assert metrics.knn_kappa(u, t, [0, 0, 100, 100], [0.5, 0.5, 7.5, 0.5]) == pytest.approx(0.5)


def test_calibration_error_weights_bins_and_skips_nan():
    p, happened = [0.25] * 4 + [1.0, np.nan], [1, 1, 0, 0, 0, 1]
    assert metrics.calibration_error(p, happened) == pytest.approx(0.8 * 0.25 + 0.2 * 1)
    assert metrics.calibration_error([0.25] * 4, [True, False, False, False]) == 0


def test_agreement_counts_a_draw_as_half():
    assert metrics.agreement([3, 1, 1], [[0, 1], [0, 2], [1, 0], [1, 2]]) == 2.5 / 4


def test_only_the_mlp_probe_reads_exclusive_or():
    z = NOISE[:800, :2] * 1e-3
    side, xor = np.where(z[:, 0] > 0, "a", "b"), z[:, 0] * z[:, 1] > 0
    assert metrics.probe(z[:400], side[:400], z[400:], side[400:]) > 0.97
    assert metrics.probe(z[:400], xor[:400], z[400:], xor[400:]) < 0.7
    assert metrics.probe(z[:400], xor[:400], z[400:], xor[400:], kind="mlp") > 0.93


def test_a_probe_misses_labels_that_it_never_saw():
    assert metrics.probe([0, 1], ["a", "a"], [0, 1], ["a", "b"]) == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.mig(T, NOISE, T[:9]), "rows"),
        (lambda: metrics.mig(NOISE, NOISE, T), "one number per item"),
        (lambda: metrics.mig(T, NOISE, T * 0), "two different"),
        (lambda: metrics.calibration_error([2.0], [1]), "between 0 and 1"),
        (lambda: metrics.calibration_error([0.5], [-1]), "happened"),
        (lambda: metrics.agreement([1, 2], [[0, -1]]), "from 0 to 1"),
        (lambda: metrics.probe(T, T, T, T, kind="tree"), "kind"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
