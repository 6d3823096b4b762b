"""Images as items, and how their pixels become floats in [0, 1]."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.item_base import Items, Rows

LAYOUTS = ("NHW", "NCHW", "NHWC")
MAX_16_BIT = 65535
ROUNDING = 1e-5  # resampling in float32 overshoots [0, 1] by less than this


@dataclass(frozen=True)
class ImageFormat:
    """What `fit` learns about images.

    `layout` is the user's axis order. `white` is the value that becomes 1.0 in images of more than
    8 bits, or None if `fit` saw no such image. `black` becomes 0.0 in them; it is below 0 for signed
    pixels, such as those of CT.
    """

    shape: tuple[int, int, int]
    layout: str
    white: int | None
    black: int = 0

    def inverse(self, array: np.ndarray) -> np.ndarray:
        """Bring (..., C, H, W) into the user's axis order."""
        if self.layout == "NHW":
            return array[..., 0, :, :].copy()
        return (np.moveaxis(array, -3, -1) if self.layout == "NHWC" else array).copy()

    def to_dict(self) -> dict[str, object]:
        channels, height, width = self.shape
        size = {"channels": channels, "height": height, "width": width}
        levels = {"white": self.white}
        if self.black:
            levels["black"] = self.black
        return {**size, "layout": self.layout, **levels, "resize": "stretch-bilinear"}

    @classmethod
    def from_dict(cls, saved: Mapping) -> Self:
        if saved["layout"] not in LAYOUTS or saved["resize"] != "stretch-bilinear":
            raise ValueError("unknown image layout or resizing")
        shape = (int(saved["channels"]), int(saved["height"]), int(saved["width"]))
        white = None if saved["white"] is None else int(saved["white"])
        return cls(shape, saved["layout"], white, int(saved.get("black", 0)))


class ImageItems(Items):
    """Images of one `shape`, (C, H, W)."""

    kind = "images"
    shape: tuple[int, int, int]

    @abstractmethod
    def learn_format(self) -> ImageFormat:
        """The format that suits these images."""

    @abstractmethod
    def rows(self, fitted: ImageFormat) -> Rows:
        """These images in a format that may have been learned from others."""


class ImageArray(ImageItems):
    """Images in the user's own array, which may be memory-mapped. It is neither copied nor changed."""

    def __init__(self, array: np.ndarray, ids: Sequence[str], name: str, layout: str | None = None) -> None:
        super().__init__(ids, name)
        self.layout = _choose_layout(array.shape, layout, name)
        if self.layout == "NHW":
            array = array[:, None]
        self._pixels = np.moveaxis(array, -1, 1) if self.layout == "NHWC" else array
        _, channels, height, width = self._pixels.shape
        self.shape = (channels, height, width)
        self._peaks = _checked_peaks(self._pixels, name)

    def describe(self) -> str:
        return f"{len(self):,} images from {self.name}: {in_words(self.shape)}, {self._pixels.dtype}."

    def learn_format(self) -> ImageFormat:
        dtype, peak = self._pixels.dtype, self._peak()
        if dtype.kind in "iu" and peak == 1:
            warn(
                f"{self.name} holds only the integers 0 and 1, which are read as nearly black (1 of 255). "
                "If 1 means white, give booleans: X.astype(bool)."
            )
        deep = dtype.kind in "iu" and dtype.itemsize > 1
        return ImageFormat(self.shape, self.layout, white_level(peak) if deep else None)

    def rows(self, fitted: ImageFormat) -> Rows:
        if self.shape != fitted.shape:
            raise InputError(
                f"{self.name} holds images of {in_words(self.shape)}, but the model was fitted on "
                f"{in_words(fitted.shape)}. Resize the array, or pass image files, which are resized for you."
            )
        dtype = self._pixels.dtype
        black = 0
        if dtype.kind in "bf":
            white = 1
        elif dtype.itemsize == 1 or (fitted.white is None and dtype != np.uint16 and self._peak() <= 255):
            white = 255
        else:
            white = fitted_white(fitted, self._peak(), self.name)
            black = fitted.black

        def read(index: np.ndarray) -> np.ndarray:
            return to_unit_range(self._pixels[self.positions[index]], white, black)

        return Rows((len(self), *self.shape), read)

    def _peak(self) -> int:
        return int(self._peaks[self.positions].max(initial=0))


def in_words(shape: tuple[int, int, int]) -> str:
    channels, height, width = shape
    colours = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    return f"{height}x{width} (height x width), {colours}"


def white_level(peak: int) -> int:
    """The top of the smallest usual bit depth that holds `peak`, so that 12-bit data is not read as dark."""
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits)


def fitted_white(fitted: ImageFormat, peak: int, name: str) -> int:
    """The white level for deep images whose brightest value is `peak`; warns where it suits them badly."""
    white = MAX_16_BIT if fitted.white is None else fitted.white
    if peak > white:
        warn(f"{name} has pixel values up to {peak}, but white was {white} in fit. They are clipped.")
    elif fitted.white is None and peak < 2**14:
        warn(
            f"{name} has 16-bit images, but fit saw none, so white is taken as {white}. "
            f"Their brightest value is {peak}, which looks dark. Save them as the images of fit were saved."
        )
    return white


def to_unit_range(pixels: np.ndarray, white: int | np.ndarray, black: int | np.ndarray) -> np.ndarray:
    batch = np.array(pixels, dtype=np.float32, order="C")
    batch -= black
    batch /= white - black
    return batch.clip(0, 1, out=batch)


def _choose_layout(shape: tuple[int, ...], layout: str | None, name: str) -> str:
    if layout is not None:
        if layout not in LAYOUTS or len(layout) != len(shape):
            raise InputError(
                Argument("layout", layout), f"does not fit the shape {shape}. Use one of {LAYOUTS}."
            )
        return layout
    if len(shape) == 3:
        if shape[2] in (3, 4) and shape[1] > 4:
            raise InputError(
                f"{name} has shape {shape}, which looks like one colour image. If so, add a first axis, "
                "as X[None] does. If these are narrow grey images, give",
                Argument("layout", "NHW", "unbraid.data.as_items(X, layout='NHW')"),
                "to say so.",
            )
        return "NHW"
    for usual in ((1, 3), (1, 2, 3, 4)):
        first, last = shape[1] in usual, shape[3] in usual
        if first != last:
            return "NCHW" if first else "NHWC"
    raise InputError(
        f"{name} has shape {shape}, so its channels could be the second axis (NCHW) or the last (NHWC). Give",
        Argument("layout", "NCHW", "unbraid.data.as_items(X, layout='NCHW')"),
        "or the other.",
    )


def _checked_peaks(pixels: np.ndarray, name: str) -> np.ndarray:
    """Each image's brightest value, once all values are known to be valid pixels."""
    lows, peaks = pixels.min(axis=(1, 2, 3)), pixels.max(axis=(1, 2, 3))
    if np.isnan(peaks).any():
        row = np.isnan(peaks).argmax()
        raise InputError(f"{name}: image {row} has NaN pixels. Fill them in or leave the image out.")
    if pixels.dtype.kind == "f":
        bad = (lows < -ROUNDING) | (peaks > 1 + ROUNDING)
        remedy = "Float images must lie in [0, 1]: divide 8-bit values by 255, and undo any normalisation."
    else:
        bad = (lows < 0) | (peaks.astype(float) > MAX_16_BIT)
        remedy = f"Integer images must lie in [0, {MAX_16_BIT}]: rescale them to floats in [0, 1]."
    if bad.any():
        row = bad.argmax()
        raise InputError(f"{name}: image {row} has values from {lows[row]:g} to {peaks[row]:g}. {remedy}")
    return peaks
