"""Rotated handwritten digits: MNIST (LeCun, Cortes and Burges) and the small set inside scikit-learn."""

import gzip
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from unbraid.data.benchmarks.sets import DomainSet, FactorSet
from unbraid.data.benchmarks.sources import locate
from unbraid.data.errors import InputError
from unbraid.data.files import DAMAGED

ANGLES = (0, 15, 30, 45, 60, 75)


def rotated_mnist(
    angles: Sequence[float] = ANGLES, per_class: int = 100, random_state: int = 0, part: int = 0
) -> DomainSet:
    """DIVA's rotated MNIST: the same 28x28 digits at every angle, with the angle as the domain `d`.

    Rotation is counter-clockwise and nearest-neighbour. For one seed and one `per_class`, parts
    0, 1, 2, ... share no digit: take another part for unseen or unlabelled digits.
    """
    images = _mnist("train-images-idx3-ubyte", "f68b3c2dcbeaaa9fbdd348bbdeb94873")
    labels = _mnist("train-labels-idx1-ubyte", "d53e105ee54ea40749a09fcbcd1e9432").astype(np.int64)
    rows = _choose(labels, per_class, random_state, part)
    return _domains(images[rows], labels[rows], angles, _rotate_nearest)


def rotated_digits(
    angles: Sequence[float] = ANGLES, per_class: int = 80, random_state: int = 0, part: int = 0
) -> DomainSet:
    """Like `rotated_mnist`, but 16x16 and offline, from scikit-learn's digits (Alpaydin and Kaynak).

    The rarest class has 174 digits, so the default size leaves parts 0 and 1.
    """
    images, labels = _embedded_digits()
    rows = _choose(labels, per_class, random_state, part)
    return _domains(images[rows], labels[rows], angles, _rotate_small)


def digit_angles(
    copies: int = 2, max_angle: float = 45.0, classes: Sequence[int] | None = None, random_state: int = 0
) -> FactorSet:
    """scikit-learn's 1,797 digits at 16x16, each `copies` times, turned by a random angle `t`.

    Angles are uniform within `max_angle` degrees either way, counter-clockwise when positive. `group`
    is the source digit's row in `sklearn.datasets.load_digits`. `classes` keeps only some digits.
    """
    images, labels = _embedded_digits()
    rows = np.flatnonzero(np.isin(labels, labels if classes is None else classes))
    if copies < 1 or not len(rows):
        raise InputError("copies must be at least 1, and classes must hold a digit from 0 to 9.")
    group = np.tile(rows, copies)
    t = np.random.default_rng(random_state).uniform(-max_angle, max_angle, len(group))
    x = np.stack([_rotate_small(images[row], angle) for row, angle in zip(group, t, strict=True)])
    return FactorSet(x[:, None], t, group)


def _choose(labels: np.ndarray, per_class: int, random_state: int, part: int) -> np.ndarray:
    """The rows of one part, with the classes interleaved so that any leading slice is balanced."""
    rarest = np.unique(labels, return_counts=True)[1].min()
    if per_class < 1 or part < 0:
        raise InputError(f"per_class must be 1 or more and part 0 or more; got {per_class} and {part}.")
    if (part + 1) * per_class > rarest:
        raise InputError(
            f"part={part} with per_class={per_class} needs {(part + 1) * per_class} digits of each class, "
            f"but the rarest has {rarest}. Lower per_class or part."
        )
    order = np.random.default_rng(random_state).permutation(len(labels))
    chosen = slice(part * per_class, (part + 1) * per_class)
    return np.column_stack([order[labels[order] == label][chosen] for label in np.unique(labels)]).ravel()


def _domains(
    images: np.ndarray,
    labels: np.ndarray,
    angles: Sequence[float],
    rotate: Callable[[np.ndarray, float], np.ndarray],
) -> DomainSet:
    if np.ndim(angles) != 1 or not len(angles):
        raise InputError(f"angles must be a list of degrees, such as (0, 30); got {angles!r}.")
    x = np.stack([rotate(image, angle) for angle in angles for image in images])
    return DomainSet(x[:, None], np.tile(labels, len(angles)), np.repeat(angles, len(labels)))


def _rotate_nearest(image: np.ndarray, angle: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).rotate(angle, Image.Resampling.NEAREST))


def _rotate_small(image: np.ndarray, angle: float) -> np.ndarray:
    """Turn a 48x48 digit and then shrink it to 16x16, so that every angle is equally sharp."""
    return np.asarray(Image.fromarray(image).rotate(angle, Image.Resampling.BILINEAR).reduce(3))


def _embedded_digits() -> tuple[np.ndarray, np.ndarray]:
    """The 8x8 digits enlarged to 48x48, with a margin that holds their corners at any angle."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    padded = np.pad(np.rint(digits.images * 255 / 16).astype(np.uint8), ((0, 0), (2, 2), (2, 2)))
    enlarged = [Image.fromarray(image).resize((48, 48), Image.Resampling.BICUBIC) for image in padded]
    return np.array(enlarged), digits.target.astype(np.int64)


def _mnist(name: str, md5: str) -> np.ndarray:
    """The array in one of MNIST's files, from torchvision's mirror and with torchvision's checksum."""
    names = [f"{folder}{name}{end}" for folder in ("mnist/", "MNIST/raw/", "") for end in (".gz", "")]
    url = f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}.gz"
    path = locate(*names, url=url, checksum=f"md5:{md5}")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (*DAMAGED, ValueError, IndexError) as error:
        raise InputError(f"{path} is not a whole MNIST file. Replace it with a fresh copy.") from error
