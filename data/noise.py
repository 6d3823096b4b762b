"""Simulated comparisons with known mistakes, and simulated scanners."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.errors import InputError

Seed = int | np.random.Generator | None


class NoisyPairs(NamedTuple):
    """`(n, 2)` recorded winner and loser positions, and which of them contradict the true order."""

    pairs: np.ndarray
    wrong: np.ndarray


class NoisyVotes(NamedTuple):
    """A table of annotator, winner and loser positions, and which rows contradict the true order."""

    votes: pd.DataFrame
    wrong: np.ndarray


def sample_pairs(t: ArrayLike, n: int, random_state: Seed = None) -> np.ndarray:
    """Draw `(n, 2)` true winner and loser positions, uniformly among the pairs whose `t` differs.

    Pairs are drawn with replacement. Memory is linear in the number of items, however many are tied.
    """
    t = np.asarray(t, dtype=float)
    if t.ndim != 1 or not np.isfinite(t).all():
        raise InputError("t must hold one finite number per item. Drop the items whose value is missing.")
    if len(np.unique(t)) < 2:
        raise InputError("t needs at least two different values, or no item beats another.")
    if n < 0:
        raise InputError(f"n is the number of pairs and cannot be negative; got {n}.")
    rng = np.random.default_rng(random_state)
    order = np.argsort(t, kind="stable")
    beaten = np.searchsorted(t[order], t)  # how many items lie strictly below each item
    winners = rng.choice(len(t), size=n, p=beaten / beaten.sum())
    return np.column_stack([winners, order[rng.integers(beaten[winners])]])


def flip_noise(t: ArrayLike, n: int, rate: float, random_state: Seed = None) -> NoisyPairs:
    """Draw `n` comparisons and reverse each with probability `rate` (ROVAE's first kind of noise)."""
    if not 0 <= rate <= 1:
        raise InputError(f"rate is a probability and must lie between 0 and 1; got {rate}.")
    rng = np.random.default_rng(random_state)
    return _reverse(sample_pairs(t, n, rng), rng.random(n) < rate)


def gaussian_noise(t: ArrayLike, n: int, variance: float, random_state: Seed = None) -> NoisyPairs:
    """Draw `n` comparisons of standardized `t` plus Gaussian noise (ROVAE's second kind of noise).

    Each item of each pair gets its own noise of the given `variance`, so close pairs go wrong most.
    """
    if not 0 <= variance < np.inf:
        raise InputError(f"variance must be a finite number, 0 or more; got {variance}.")
    rng = np.random.default_rng(random_state)
    t = np.asarray(t, dtype=float)
    pairs = sample_pairs(t, n, rng)
    perceived = t[pairs] / t.std() + rng.normal(scale=np.sqrt(variance), size=pairs.shape)
    return _reverse(pairs, perceived[:, 0] < perceived[:, 1])


def annotator_noise(
    t: ArrayLike, n: int, error_rates: Mapping[str, float] | Sequence[float], random_state: Seed = None
) -> NoisyVotes:
    """Draw `n` votes, each by a random simulated annotator who errs at a rate of their own.

    A careful annotator has a rate near 0, a careless one 0.5, and one who reads the question backwards
    a rate near 1. `error_rates` maps names to rates; a plain sequence gets the names "a0", "a1", ...
    """
    if not isinstance(error_rates, Mapping):
        error_rates = {f"a{k}": rate for k, rate in enumerate(error_rates)}
    rates = np.array(list(error_rates.values()), dtype=float)
    if not len(rates) or not ((rates >= 0) & (rates <= 1)).all():
        raise InputError("error_rates needs one probability between 0 and 1 for each annotator.")
    rng = np.random.default_rng(random_state)
    true_pairs = sample_pairs(t, n, rng)
    who = rng.integers(len(rates), size=n)
    pairs, wrong = _reverse(true_pairs, rng.random(n) < rates[who])
    names = np.array(list(error_rates))[who]
    return NoisyVotes(pd.DataFrame({"annotator": names, "winner": pairs[:, 0], "loser": pairs[:, 1]}), wrong)


def _reverse(pairs: np.ndarray, wrong: np.ndarray) -> NoisyPairs:
    return NoisyPairs(np.where(wrong[:, None], pairs[:, ::-1], pairs), wrong)


class Scanner(NamedTuple):
    """A simulated device: `offset + contrast * blurred ** gamma`, plus noise, for pixels in [0, 1].

    `blur` and `noise` are standard deviations, in pixels and in brightness.
    """

    contrast: float = 1.0
    offset: float = 0.0
    gamma: float = 1.0
    blur: float = 0.0
    noise: float = 0.0


SCANNERS: Mapping[str, Scanner] = {
    "clean": Scanner(),
    "faded": Scanner(contrast=0.5, offset=0.3, noise=0.01),
    "blurred": Scanner(blur=1.0, noise=0.01),
    "grainy": Scanner(contrast=0.85, offset=0.08, noise=0.1),
    "dark": Scanner(contrast=0.6, gamma=1.6, noise=0.02),
    "worn": Scanner(contrast=0.7, offset=0.15, blur=0.7, noise=0.06),
}


def simulate_scanners(
    images: ArrayLike,
    scanner: ArrayLike,
    random_state: Seed = None,
    scanners: Mapping[str, Scanner] = SCANNERS,
) -> np.ndarray:
    """Return `(n, H, W)` or `(n, C, H, W)` images as simulated scanners would record them.

    `scanner` is a name in `scanners` or a position in it: one for all images, or one for each.
    The default names are "clean", "faded", "blurred", "grainy", "dark" and "worn".
    Pixels are uint8 or floats in [0, 1], and come back in the same type.
    """
    from scipy.ndimage import gaussian_filter

    images, scanner = np.asarray(images), np.asarray(scanner)
    if images.ndim not in (3, 4):
        raise InputError(f"images must have the shape (n, H, W) or (n, C, H, W); got {images.shape}.")
    is_bytes = images.dtype == np.uint8
    if not is_bytes and not (images.dtype.kind == "f" and ((images >= 0) & (images <= 1)).all()):
        raise InputError("images must be uint8, or floats in [0, 1]. Rescale them first.")
    if scanner.shape not in ((), (len(images),)):
        raise InputError(f"scanner must be one name, or one for each of the {len(images)} images.")
    known: dict[object, Scanner] = dict([*enumerate(scanners.values()), *scanners.items()])
    rng = np.random.default_rng(random_state)
    pixels = images / np.float32(255) if is_bytes else images.astype(float)
    for name in np.unique(scanner).tolist():
        if name not in known:
            raise InputError(f"There is no scanner {name!r}. Choose from {', '.join(scanners)}.")
        device, rows = known[name], np.broadcast_to(scanner == name, len(images))
        blurred = gaussian_filter(pixels[rows], device.blur, axes=(-2, -1))
        pixels[rows] = rng.normal(device.offset + device.contrast * blurred**device.gamma, device.noise)
    pixels = pixels.clip(0, 1)
    return (np.rint(pixels * 255) if is_bytes else pixels).astype(images.dtype)
