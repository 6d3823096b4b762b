"""Decode a set of image files once, into an array on disk that is memory-mapped from then on."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL
from tqdm import tqdm

from unbraid.data.errors import InputError
from unbraid.data.files import Files, cache_dir, replacing

DECODER_VERSION = 4  # raise it whenever a file gives another record
Records = tuple[np.ndarray, dict[str, str]]
"""A record for each file, and for each unreadable file (whose record is 0) the reason."""


class ImageCache:
    """The cache of the images `names` among `files`. A change to any of them gives it another `folder`."""

    def __init__(self, files: Files, names: list[str]) -> None:
        self._files = files
        self._names = names
        state = hashlib.sha256(f"{DECODER_VERSION} {PIL.__version__}".encode())
        for name in names:
            with suppress(OSError):  # such as a broken link, which is reported when it is read
                state.update(ascii(files.stamp(name)).encode())
            state.update(ascii(name).encode())
        source = hashlib.sha256(ascii(str(files.path.resolve())).encode())
        self.folder = cache_dir() / "images" / source.hexdigest()[:16] / state.hexdigest()[:24]

    def records(self, title: str, read: Callable[[bytes], tuple], dtype: np.dtype) -> Records:
        """What `read` makes of each file's content, as records of this dtype, kept under `title`."""
        folder = self.folder / title

        def load() -> Records:
            return np.load(folder / "records.npy", mmap_mode="r"), json.loads(
                (folder / "problems.json").read_text()
            )

        with suppress(OSError, ValueError, EOFError):  # absent or damaged
            return load()
        try:
            for outdated in {folder, *self.folder.parent.glob("*")} - {self.folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            with replacing(folder) as draft:
                self._write(draft, read, dtype)
        except OSError as error:
            if not folder.is_dir():  # or else another process wrote the same records first
                raise InputError(
                    f"Cannot keep decoded images in {cache_dir()}: {error}. "
                    "Set UNBRAID_CACHE to a writable folder with room for them."
                ) from None
        return load()

    def _write(self, folder: Path, read: Callable[[bytes], tuple], dtype: np.dtype) -> None:
        folder.mkdir()
        needed = len(self._names) * dtype.itemsize
        if needed > shutil.disk_usage(folder).free:
            raise OSError(f"they need {needed / 2**30:,.1f} GiB at this size, which is not free")
        problems = {}
        with (folder / "records.npy").open("wb") as file:  # streamed, so that memory stays level
            layout = {"descr": dtype.descr, "fortran_order": False, "shape": (len(self._names),)}
            np.lib.format.write_array_header_1_0(file, layout)
            for name in tqdm(
                self._names, desc="Reading images", unit="image", delay=3, leave=False, disable=None
            ):
                record = np.zeros(1, dtype)
                try:
                    record[0] = read(self._files.read(name))
                except MemoryError:
                    raise
                except Exception as error:  # Pillow reports damaged files with many types of exception
                    problems[name] = str(error).rpartition(" cannot be read: ")[2].rstrip(".")
                file.write(record.tobytes())
        (folder / "problems.json").write_text(json.dumps(problems))
