"""Image sets: the four of the ROVAE paper, the malaria cells of the DIVA paper, and knee X-rays."""

import hashlib
import io
from pathlib import Path

import numpy as np

from unbraid.data.benchmarks.sets import DomainSet, FactorSet
from unbraid.data.benchmarks.sources import Arrays, cached, decode_files, locate, named_images, square

MALARIA_PATIENTS: tuple[str, ...] = ("C116P77", "C132P93", "C137P98", "C180P141", "C182P143", "C184P145")
MALARIA_PATIENTS += ("C39P4", "C59P20", "C68P29", "C99P60")


def yale(size: int = 32) -> FactorSet:
    """Extended Yale B (Georghiades et al. 2001; Lee et al. 2005), in grey.

    `t` is the light's signed azimuth in degrees, and `group` the subject. The ambient and `.bad` images are
    skipped, which leaves 2,414. The nearly black faces are kept.
    """
    origin = "the Extended Yale Face Database B (the cropped images)"
    path = locate("CroppedYale.zip", "yale.zip", "CroppedYale", "yale", origin=origin)
    faces = named_images(path, r"(?P<subject>yaleB\d+)_P00A(?P<azimuth>[+-]\d+)E[+-]\d+\.pgm", size, "L")
    return FactorSet(faces["x"], faces["azimuth"].astype(float), faces["subject"])


def utkface(size: int = 32) -> FactorSet:
    """UTKFace (Zhang, Song and Qi 2017). `t` is the age in years; identical files share a `group`.

    The set names no people, so different photos of one person can fall on both sides of a split.
    """
    origin = "https://susanqq.github.io/UTKFace/ (the aligned and cropped faces)"
    path = locate("UTKFace.tar.gz", "utkface.zip", "UTKFace.zip", "UTKFace", "utkface", origin=origin)
    return FactorSet(**cached(_utkface, path, size))


def cars(size: int = 32) -> FactorSet:
    """3D cars (Reed et al. 2015) at 13 azimuths and 4 elevations.

    `t` is the azimuth, from 0 to 180 degrees, and `group` the car. Identical cars share a group.
    As in the ROVAE paper, the views stop at the rear, because a full turn has no order.
    """
    file = "nips2015-analogy-data.tar.gz"
    url = f"http://www.scottreed.info/files/{file}"
    checksum = "md5:4e866a7919c1beedf53964e6f7a23686"
    path = locate(file, "cars3d.zip", "cars", "data/cars", "cars3d", url=url, checksum=checksum)
    return FactorSet(**cached(_cars, path, size))


def chairs(size: int = 32) -> FactorSet:
    """3D chairs (Aubry et al. 2014). `t` is the azimuth, from 0 to 180 degrees, and `group` the chair.

    This loader is tested only on made-up files in the official layout.
    """
    url = "https://www.di.ens.fr/willow/research/seeing3Dchairs/data/rendered_chairs.tar"
    path = locate("rendered_chairs.tar", "rendered_chairs.zip", "rendered_chairs", url=url)
    up_to_180 = r"0\d\d|1[0-7]\d|180"
    pattern = rf"(?P<chair>[^/]+)/renders/image_\d+_p\d+_t(?P<azimuth>{up_to_180})_r\d+\.png"
    views = named_images(path, pattern, size)
    return FactorSet(views["x"], views["azimuth"].astype(float), views["chair"])


def malaria(size: int = 64) -> DomainSet:
    """The blood cells of DIVA's ten patients (Rajaraman et al. 2018), sorted by patient.

    `y` is 1 for a parasitized cell, and `d` is the patient, such as "C116P77". The files hold 5,854 cells
    of these patients, where the paper states 5,922.
    """
    url = "https://data.lhncbc.nlm.nih.gov/public/Malaria/cell_images.zip"
    checksum = "sha256:0a949556b2414159b5100192609805376654c4266d8d187be9b1922fad43c668"
    path = locate("cell_images.zip", "malaria.zip", "cell_images", "malaria", url=url, checksum=checksum)
    patient = rf"(?P<patient>{'|'.join(MALARIA_PATIENTS)})(?!\d)"  # C39P4 must not match C39P41
    cells = named_images(path, rf"(?P<label>Parasitized|Uninfected)/{patient}[^/]*\.png", size)
    y = (np.char.lower(cells["label"]) == "parasitized").astype(np.int64)
    d = np.char.upper(cells["patient"])
    return DomainSet(cells["x"], y, d).take(np.argsort(d, kind="stable"))


def knees(size: int = 64) -> dict[str, FactorSet]:
    """Knee X-rays of the Osteoarthritis Initiative (Chen et al. 2019), as "train", "val" and "test".

    `t` is the severity grade from 0 to 4, and `group` the patient.
    """
    path = locate("knee_kl.zip", "knee_kl", origin="Chen et al. 2019 (SPLIT/GRADE/PATIENT{L,R}.png)")
    rays = named_images(path, r"(?P<split>train|val|test)/(?P<grade>\d)/(?P<patient>\d+)[LR]\.png", size, "L")
    whole = FactorSet(rays["x"], rays["grade"].astype(int), rays["patient"])
    return {name: whole.take(rays["split"] == name) for name in ("train", "val", "test")}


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
