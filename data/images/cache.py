"""Decode a set of image files once, into an array on disk that is memory-mapped from then on."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import PIL
from tqdm import tqdm

from unbraid.data.errors import InputError
from unbraid.data.files import Files, cache_dir, replacing
from unbraid.data.images.decoding import Header, decode, read_header

DECODER_VERSION = 3  # raise it whenever `decode` gives other pixels
T = TypeVar("T")
Problems = dict[str, str]


class Entry(NamedTuple):
    """Arrays with one row per file, and for each unreadable file (whose rows are 0) the reason."""

    arrays: dict[str, np.ndarray]
    problems: Problems


class ImageCache:
    """The cache of the images `names` among `files`. A change to any of them makes a new one."""

    def __init__(self, files: Files, names: list[str]) -> None:
        self._files = files
        self._names = names
        state = hashlib.sha256(f"{DECODER_VERSION} {PIL.__version__}".encode())
        for name in names:
            with suppress(OSError):  # such as a broken link, which is reported when it is read
                state.update(ascii(files.stamp(name)).encode())
            state.update(ascii(name).encode())
        source = hashlib.sha256(ascii(str(files.path.resolve())).encode())
        self._folder = cache_dir() / "images" / source.hexdigest()[:16] / state.hexdigest()[:24]

    def headers(self) -> Entry:
        """The array "headers" has the fields of `Header` as its columns."""

        def write(folder: Path, problems: Problems) -> None:
            headers = np.zeros((len(self._names), len(Header._fields)), dtype=np.int32)
            for row, header in enumerate(self._each(read_header, problems, "Checking images")):
                headers[row] = header or 0
            np.save(folder / "headers.npy", headers)

        return self._entry("headers", ["headers"], write)

    def pixels(self, shape: tuple[int, int, int], deep: bool) -> Entry:
        """The arrays "pixels", "floors" and "peaks" hold the three results of `decode`."""
        dtype = np.dtype(np.uint16 if deep else np.uint8)
        count = len(self._names)

        def write(folder: Path, problems: Problems) -> None:
            needed = count * math.prod(shape) * dtype.itemsize
            if needed > shutil.disk_usage(folder).free:
                raise OSError(f"they need {needed / 2**30:,.1f} GiB at this size, which is not free")
            floors = np.zeros(count, dtype=np.int64)
            peaks = np.zeros(count, dtype=np.int64)
            blank = (np.zeros(shape, dtype), 0, 0)
            with (folder / "pixels.npy").open("wb") as file:  # streamed, so that memory stays level
                layout = {"descr": dtype.str, "fortran_order": False, "shape": (count, *shape)}
                np.lib.format.write_array_header_1_0(file, layout)
                results = self._each(lambda content: decode(content, shape), problems, "Decoding images")
                for row, result in enumerate(results):
                    pixels, floors[row], peaks[row] = result or blank
                    file.write(pixels.astype(dtype).tobytes())
            np.save(folder / "floors.npy", floors)
            np.save(folder / "peaks.npy", peaks)

        return self._entry("x".join(map(str, shape)), ["pixels", "floors", "peaks"], write)

    def _each(self, read: Callable[[bytes], T], problems: Problems, title: str) -> Iterator[T | None]:
        for name in tqdm(self._names, desc=title, unit="image", delay=3, leave=False, disable=None):
            result = None
            try:
                result = read(self._files.read(name))
            except MemoryError:
                raise
            except Exception as error:  # Pillow reports damaged files with many types of exception
                problems[name] = str(error).rpartition(" cannot be read: ")[2].rstrip(".")
            yield result

    def _entry(self, title: str, arrays: list[str], write: Callable[[Path, Problems], None]) -> Entry:
        folder = self._folder / title

        def load() -> Entry:
            problems = json.loads((folder / "problems.json").read_text())
            return Entry({name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in arrays}, problems)

        with suppress(OSError, ValueError, EOFError):  # absent or damaged
            return load()
        try:
            shutil.rmtree(folder, ignore_errors=True)
            for outdated in set(self._folder.parent.glob("*")) - {self._folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            with replacing(folder) as draft:
                draft.mkdir()
                problems: Problems = {}
                write(draft, problems)
                (draft / "problems.json").write_text(json.dumps(problems))
            return load()
        except OSError as error:
            if folder.is_dir():  # another process wrote the same entry first
                return load()
            raise InputError(
                f"Cannot keep decoded images in {cache_dir()}: {error}. "
                "Set UNBRAID_CACHE to a writable folder with room for them."
            ) from None
