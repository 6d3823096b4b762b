"""The four image sets of the ROVAE paper, each with a known factor `t`."""

import hashlib
import io
from pathlib import Path

import numpy as np

from unbraid.data.benchmarks.decoding import Arrays, cached, decode_files, square
from unbraid.data.benchmarks.sets import FactorSet
from unbraid.data.benchmarks.sources import Source, locate

YALE = Source(
    "Extended Yale B",
    "CroppedYale.zip",
    ("yale.zip", "CroppedYale", "yale"),
    origin="the Extended Yale Face Database B (the cropped images)",
)
UTKFACE = Source(
    "UTKFace",
    "UTKFace.tar.gz",
    ("utkface.zip", "UTKFace.zip", "UTKFace", "utkface"),
    origin="https://susanqq.github.io/UTKFace/ (the aligned and cropped faces)",
)
CARS = Source(
    "3D cars",
    "nips2015-analogy-data.tar.gz",
    ("cars3d.zip", "cars", "data/cars", "cars3d"),
    "http://www.scottreed.info/files/nips2015-analogy-data.tar.gz",
    "md5:4e866a7919c1beedf53964e6f7a23686",
)
CHAIRS = Source(
    "3D chairs",
    "rendered_chairs.tar",
    ("rendered_chairs.zip", "rendered_chairs"),
    "https://www.di.ens.fr/willow/research/seeing3Dchairs/data/rendered_chairs.tar",
)


def yale(size: int = 32) -> FactorSet:
    """Extended Yale B (Georghiades et al. 2001; Lee et al. 2005), in grey.

    `t` is the light's signed azimuth in degrees, and `group` the subject.
    """
    return FactorSet(**cached(_yale, locate(YALE), size))


def utkface(size: int = 32) -> FactorSet:
    """UTKFace (Zhang, Song and Qi 2017). `t` is the age in years; identical files share a `group`."""
    return FactorSet(**cached(_utkface, locate(UTKFACE), size))


def cars(size: int = 32) -> FactorSet:
    """3D cars (Reed et al. 2015) at 13 azimuths and 4 elevations.

    `t` is the azimuth, from 0 to 180 degrees, and `group` the car. Identical cars share a group.
    """
    return FactorSet(**cached(_cars, locate(CARS), size))


def chairs(size: int = 32) -> FactorSet:
    """3D chairs (Aubry et al. 2014). `t` is the azimuth, from 0 to 180 degrees, and `group` the chair.

    This loader is tested only on made-up files in the official layout.
    """
    return FactorSet(**cached(_chairs, locate(CHAIRS), size))


def _yale(path: Path, size: int) -> Arrays:
    pattern = r"(?P<group>yaleB\d+)_P00A(?P<t>[+-]\d+)E[+-]\d+\.pgm"
    return _described_by_name(path, pattern, size, "L")


def _chairs(path: Path, size: int) -> Arrays:
    up_to_180 = r"0\d\d|1[0-7]\d|180"
    pattern = rf"(?P<group>[^/]+)/renders/image_\d+_p\d+_t(?P<t>{up_to_180})_r\d+\.png"
    return _described_by_name(path, pattern, size, "RGB")


def _described_by_name(path: Path, pattern: str, size: int, mode: str) -> Arrays:
    files = decode_files(path, pattern, lambda content: square(content, size, mode))
    return {
        "x": np.stack([image for _, image in files]),
        "t": np.array([float(name["t"]) for name, _ in files]),
        "group": np.array([name["group"] for name, _ in files]),
    }


def _utkface(path: Path, size: int) -> Arrays:
    # Only the first field is required, because a few official names lack a later one.
    files = decode_files(
        path, r"(?P<age>\d+)_[^/]*\.jpg", lambda content: (square(content, size), _digest(content))
    )
    return {
        "x": np.stack([image for _, (image, _) in files]),
        "t": np.array([float(name["age"]) for name, _ in files]),
        "group": np.unique([digest for _, (_, digest) in files], return_inverse=True)[1],
    }


def _cars(path: Path, size: int) -> Arrays:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    def half_turn(content: bytes) -> tuple[np.ndarray, str]:
        try:
            views = loadmat(io.BytesIO(content), variable_names=["im"])["im"]
        except (MatReadError, IndexError) as error:
            raise ValueError("not a MATLAB file") from error
        views = views.transpose(3, 4, 0, 1, 2)[:13]  # azimuth, elevation, H, W, C
        return np.array([[square(view, size) for view in row] for row in views]), _digest(views.tobytes())

    files = decode_files(path, r"(?P<car>car_\d+)_mesh\.mat", half_turn)
    first_name: dict[str, str] = {}
    names = [first_name.setdefault(digest, name["car"]) for name, (_, digest) in files]
    x = np.stack([views for _, (views, _) in files])
    car, azimuth, _ = np.indices(x.shape[:3]).reshape(3, -1)
    return {"x": x.reshape(-1, 3, size, size), "t": 15.0 * azimuth, "group": np.array(names)[car]}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
