"""Finding a benchmark's files, and decoding them once."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pooch
from PIL import Image

from unbraid.data.errors import InputError
from unbraid.data.files import DAMAGED, Files, cache_dir, replacing

T = TypeVar("T")
Arrays = dict[str, np.ndarray]

_FORMAT = 1  # raise it when a loader's output changes, so that older cache files are not read
_DAMAGE = (*DAMAGED, ValueError, KeyError, tarfile.TarError)


def locate(
    file: str, *other_names: str, origin: str = "", url: str = "", checksum: str | None = None
) -> Path:
    """A set's official `file`, or what it goes by otherwise, under `UNBRAID_DATA` or among the downloads.

    A set that is nowhere on disk is downloaded from its `url`. Without one, `origin` says where to get it.
    """
    downloads = cache_dir() / "downloads"
    own = os.environ.get("UNBRAID_DATA")
    folders = [Path(own).expanduser(), downloads] if own else [downloads]
    for folder in folders:
        for name in (file, *other_names):
            if (folder / name).exists():
                return folder / name
    remedy = (
        f"Get it from {url or origin}. Put it at {folders[0] / file}, "
        "or set UNBRAID_DATA to the folder that holds it."
    )
    if not url:
        raise InputError(f"{file} was not found and has no automatic download.", remedy)
    target = downloads / file
    try:
        return Path(pooch.retrieve(url, checksum, fname=target.name, path=target.parent, progressbar=True))
    except OSError as error:  # includes every network error of `requests`
        problem = f"{file} was not found and the download failed ({type(error).__name__})."
        raise InputError(problem, remedy) from error
    except ValueError as error:
        raise InputError(f"The download of {file} has the wrong checksum.", remedy) from error


def decode_files(path: Path, pattern: str, decode: Callable[[bytes], T]) -> list[tuple[re.Match[str], T]]:
    """Decode each file of a folder, zip or tar whose path ends in `pattern`, sorted by that ending.

    The order therefore depends neither on the file system nor on the folders around the files. A file
    that occurs again under another folder is read once.
    """
    regex = re.compile(rf"(?<![^/]){pattern}$", re.IGNORECASE)
    found: dict[str, tuple[re.Match[str], T]] = {}
    reading = str(path)
    try:
        for name, read in _files(path):
            match = regex.search(name)
            if match and match[0] not in found:
                reading = f"{name} in {path}"
                found[match[0]] = match, decode(read())
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"Cannot read {reading} ({error}). Replace it with a fresh copy.") from error
    if not found:
        raise InputError(f"{path} holds no file of this data set. Keep the official names and layout.")
    return [found[key] for key in sorted(found)]


def _files(path: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    if path.is_dir() or path.suffix == ".zip":
        with Files(path) as files:
            for name in files.names:
                yield name, partial(files.read, name)
    else:
        with tarfile.open(path) as tar:  # in stored order: seeking in a compressed tar starts it again
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, stream.read


def square(image: bytes | np.ndarray, size: int, mode: str = "RGB") -> np.ndarray:
    """An image file's content, or an `(H, W, C)` array, resized to uint8 `(C, size, size)`."""
    picture = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else Image.fromarray(image)
    resized = picture.convert(mode).resize((size, size), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1))


def cached(build: Callable[[Path, int], Arrays], path: Path, size: int) -> Arrays:
    """`build(path, size)`, kept on disk until a file under `path` changes."""
    if not isinstance(size, int | np.integer) or size < 1:
        raise InputError(f"size is the side of the images in pixels, a positive integer; got {size!r}.")
    with Files(path) as files:
        state = [_FORMAT, str(files.path), *((name, files.stamp(name)) for name in files.names)]
    digest = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
    target = cache_dir() / "benchmarks" / f"{build.__name__.strip('_')}-{size}-{digest}.npz"
    with suppress(*_DAMAGE), target.open("rb") as file, np.load(file) as stored:
        return dict(stored)
    arrays = build(path, size)
    with suppress(OSError), replacing(target) as draft:  # a full or read-only cache only costs time
        np.savez(draft, **arrays)  # type: ignore[arg-type]
    return arrays


def named_images(path: Path, pattern: str, size: int, mode: str = "RGB") -> Arrays:
    """The images whose paths end in `pattern` as `x`, with the text of each of its named groups."""

    def named(path: Path, size: int) -> Arrays:
        files = decode_files(path, pattern, lambda content: square(content, size, mode))
        groups = {key: np.array([name[key] for name, _ in files]) for key in re.compile(pattern).groupindex}
        return groups | {"x": np.stack([image for _, image in files])}

    return cached(named, path, size)
