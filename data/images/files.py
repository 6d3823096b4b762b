"""The images of a folder or zip as items."""

from functools import partial
from pathlib import Path

import numpy as np

from unbraid.data.errors import Argument, InputError, listed, naming, warn
from unbraid.data.files import Files
from unbraid.data.formats import IMAGE_SUFFIXES, unread_format
from unbraid.data.images.cache import ImageCache, Records
from unbraid.data.images.decoding import HEADER, SUFFIXES, decode, read_header
from unbraid.data.images.items import LEVELS, MAX_16_BIT, ImageItems, in_words

DEFAULT_SIDE = 64
MAX_SIDE = 4096


class ImageFiles(ImageItems):
    """Image files, decoded to one shape. `skipped` maps each unreadable file that was left out to why."""

    def __init__(
        self, path: Path, size: int | tuple[int, int] | None, channels: int | None, skip_unreadable: bool
    ) -> None:
        wanted = _checked_size(size)
        if channels not in (None, 1, 3):
            raise InputError(
                Argument("channels", channels), "cannot be used. Give 1 for grey or 3 for colour."
            )
        with Files(path) as files:
            self._path, self._root = files.path, files.root
            self._names = _image_names(files)
            self._others = len(files.names) - len(self._names)
            cache = ImageCache(files, self._names)
            self._cached_in = cache.folder
            headers, problems = cache.records("headers", read_header, HEADER)
            self._check(problems, skip_unreadable)
            self._headers = np.array(headers)
            readable = self._headers[self._headers["bits"] > 0]
            height, width = wanted or _default_size(readable["size"])
            shape = (int(channels or readable["channels"].max()), height, width)
            decoded, undecoded = self._decode(cache, shape)
        self.skipped = undecoded | problems
        self._check(self.skipped, skip_unreadable)
        bits = self._headers["bits"]
        levels = np.zeros(len(bits), LEVELS)
        levels["white"] = np.select([bits == 8, bits == 32], [255, MAX_16_BIT])
        for level in ("floor", "peak"):
            levels[level][bits == 16] = decoded[level][bits == 16]
        super().__init__(
            decoded["pixels"], levels, self._names, str(path), "NHW" if shape[0] == 1 else "NHWC"
        )
        if self.skipped:
            self.positions = np.flatnonzero([name not in self.skipped for name in self._names])
            self.ids = [self._names[position] for position in self.positions]
            warn(f"{self.name}: skipped {len(self.skipped):,} unreadable: {listed(list(self.skipped), 5)}.")

    @property
    def paths(self) -> list[str]:
        return [str(self._root / name) for name in self.ids]

    @property
    def sizes(self) -> np.ndarray:
        """The height and width of each original file."""
        return self._headers["size"][self.positions]

    def describe(self) -> str:
        lines = [f"{len(self):,} images from {self.name}: {in_words(self.shape)}."]
        sizes = np.unique(self.sizes, axis=0)
        if (sizes != self.shape[1:]).any():
            ordered = [f"{height}x{width}" for height, width in sorted(sizes.tolist(), key=np.prod)]
            origin = f"{len(sizes):,} sizes, {ordered[0]} to {ordered[-1]}" if ordered[1:] else ordered[0]
            lines.append(f"Scaled from {origin}.")
        fitted = self.learn_format()
        if fitted.black:
            lines.append(f"16-bit files hold signed values: {fitted.black} is black, {fitted.white} white.")
        elif white := fitted.white:
            lines.append(f"16-bit files hold {white.bit_length()}-bit values: {white} is white.")
        if self.skipped:
            lines.append(f"Skipped as unreadable ({len(self.skipped):,}): {listed(list(self.skipped), 5)}")
        if self._others:
            lines.append(f"Other files, not read: {self._others:,}")
        return "\n".join([*lines, f"Ids: {listed(self.ids, 3)}"])

    def resized(self, shape: tuple[int, int, int]) -> np.ndarray:
        """From the original files, since scaling the cache would blur twice."""
        if shape[0] not in (1, 3):
            raise InputError(
                f"The model was fitted on {shape[0]} channels, but image files give 1 or 3. Pass an array."
            )
        with Files(self._path) as files:
            cache = ImageCache(files, self._names)
            if cache.folder != self._cached_in:
                raise InputError(
                    f"The images in {self.name} have changed since they were read. Read them again."
                )
            decoded, problems = self._decode(cache, shape)
        self._check({name: problems[name] for name in problems if name not in self.skipped}, False)
        return decoded["pixels"]

    def _decode(self, cache: ImageCache, shape: tuple[int, int, int]) -> Records:
        pixel = np.uint16 if (self._headers["bits"] > 8).any() else np.uint8
        record = np.dtype([("pixels", pixel, shape), ("floor", np.int32), ("peak", np.int32)])
        return cache.records("pixels-" + "x".join(map(str, shape)), partial(decode, shape=shape), record)

    def _check(self, problems: dict[str, str], skip_unreadable: bool) -> None:
        some_left = len(problems) < len(self._names)
        if problems and not (skip_unreadable and some_left):
            name, *others = sorted(problems)
            also = f" Also unreadable: {listed(others, 3)}." if others else ""
            option = naming("Or give {skip_unreadable=True}.") if some_left else ""
            place = self._root / name
            raise InputError(f"{place} cannot be read: {problems[name]}.{also} Replace or remove it.", option)


def _image_names(files: Files) -> list[str]:
    names = [name for name in files.names if name.lower().endswith(SUFFIXES)]
    unsupported = [name for name in files.names if name.lower().removesuffix(".gz").endswith(IMAGE_SUFFIXES)]
    if not names:
        known = next(filter(None, map(unread_format, unsupported or files.names)), "")
        found = f"It holds {listed(files.names, 3)}" if files.names else "It is empty"
        raise InputError(
            f"{files.path} has no PNG, JPEG, TIFF, BMP or PGM images. {found}.",
            "Give a folder of images, or the table or array file itself.",
            known,
        )
    if unsupported:
        warn(
            f"{files.path}: left out {len(unsupported):,} image(s) in a format that is not read "
            f"({listed(unsupported, 3)}).",
            unread_format(unsupported[0]),
        )
    return names


def _checked_size(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = np.repeat(size, 2) if np.ndim(size) == 0 else np.asarray(size)
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1 or sides.max() > MAX_SIDE:
        raise InputError(
            Argument("size", size), f"must be a side, or height and width, from 1 to {MAX_SIDE}."
        )
    return int(sides[0]), int(sides[1])


def _default_size(sizes: np.ndarray) -> tuple[int, int]:
    """The images' own size if they share a small one, else their median proportions at `DEFAULT_SIDE`."""
    if (sizes == sizes[0]).all() and sizes.max() <= DEFAULT_SIDE:
        return int(sizes[0, 0]), int(sizes[0, 1])
    ratio = float(np.exp(np.median(np.log(sizes[:, 0] / sizes[:, 1]))))
    return max(1, round(DEFAULT_SIDE * min(ratio, 1))), max(1, round(DEFAULT_SIDE / max(ratio, 1)))
