"""Images as items, and how their pixels become floats in [0, 1]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.item_base import Items, Rows

LAYOUTS = ("NHW", "NCHW", "NHWC")
MAX_16_BIT = 65535
LEVELS = np.dtype([("white", np.int32), ("floor", np.int32), ("peak", np.int32)])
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
        saved = {"channels": channels, "height": height, "width": width, "layout": self.layout}
        levels = {"white": self.white, "black": self.black} if self.black else {"white": self.white}
        return {**saved, **levels, "resize": "stretch-bilinear"}

    @classmethod
    def from_dict(cls, saved: Mapping) -> Self:
        if saved["layout"] not in LAYOUTS or saved["resize"] != "stretch-bilinear":
            raise ValueError("unknown image layout or resizing")
        shape = (int(saved["channels"]), int(saved["height"]), int(saved["width"]))
        white = None if saved["white"] is None else int(saved["white"])
        return cls(shape, saved["layout"], white, int(saved.get("black", 0)))


class ImageItems(Items):
    """Images of one `shape`, (C, H, W). `pixels` may be memory-mapped, and is neither copied nor changed.

    `levels` has a row for each image. `white` is its white level, or 0 in a deep image, whose levels `fit`
    learns. Such an image's pixels count from its `floor`, and `peak` is its brightest value.
    """

    kind = "images"

    def __init__(
        self, pixels: np.ndarray, levels: np.ndarray, ids: Sequence[str], name: str, layout: str
    ) -> None:
        super().__init__(ids, name)
        _, channels, height, width = pixels.shape
        self.shape = (channels, height, width)
        self.layout = layout
        self._pixels = pixels
        self._levels = levels

    def describe(self) -> str:
        return f"{len(self):,} images from {self.name}: {in_words(self.shape)}, {self._pixels.dtype}."

    def learn_format(self) -> ImageFormat:
        """The format that suits these images."""
        levels = self._levels[self.positions]
        if self._pixels.dtype.kind in "iu" and levels["peak"].max() == 1 and self.paths is None:
            warn(
                f"{self.name} holds only the integers 0 and 1, which are read as nearly black (1 of 255). "
                "If 1 means white, give booleans: X.astype(bool)."
            )
        deep = levels[levels["white"] == 0]
        if not len(deep):
            return ImageFormat(self.shape, self.layout, None)
        black, peak = int(deep["floor"].min()), int(deep["peak"].max())
        if black:
            return ImageFormat(self.shape, self.layout, max(peak, black + 1), black)
        # The top of the smallest usual depth that holds the peak, so that 12-bit data is not read as dark.
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits)
        return ImageFormat(self.shape, self.layout, white)

    def rows(self, fitted: ImageFormat) -> Rows:
        """These images in a format that may have been learned from others."""
        pixels = self._pixels if fitted.shape == self.shape else self.resized(fitted.shape)
        levels = self._levels[self.positions]
        deep = levels["white"] == 0
        whites = levels["white"].astype(np.float32)
        blacks = np.zeros_like(whites)
        if deep.any():
            whites[deep] = self._deep_white(fitted, levels[deep]) - levels["floor"][deep]
            blacks[deep] = fitted.black - levels["floor"][deep]

        def read(index: np.ndarray) -> np.ndarray:
            batch = np.array(pixels[self.positions[index]], dtype=np.float32, order="C")
            batch -= blacks[index, None, None, None]
            batch /= (whites[index] - blacks[index])[:, None, None, None]
            return batch.clip(0, 1, out=batch)

        return Rows((len(self), *fitted.shape), read)

    def resized(self, shape: tuple[int, int, int]) -> np.ndarray:
        """The source's pixels in another shape, which only files can give."""
        if (len(self), *self.shape[1:]) == shape:
            raise InputError(f"{self.name} looks like one colour image. Add a first axis, as X[None] does.")
        raise InputError(
            f"{self.name} holds images of {in_words(self.shape)}, but the model was fitted on "
            f"{in_words(shape)}. Match its size and channels, or pass image files, which are converted."
        )

    def _deep_white(self, fitted: ImageFormat, levels: np.ndarray) -> int:
        """The white level for these deep images. It warns where the fitted levels suit them badly."""
        floor, peak = levels["floor"].min(), levels["peak"].max()
        if fitted.white is None and self._pixels.dtype != np.uint16 and peak <= 255:
            return 255  # as from a list of integers
        white = MAX_16_BIT if fitted.white is None else fitted.white
        if floor < fitted.black:
            warn(f"{self.name} is clipped: it goes down to {floor}, but black was {fitted.black} in fit.")
        if peak > white:
            warn(f"{self.name} is clipped: it goes up to {peak}, but white was {white} in fit.")
        elif fitted.white is None and peak < 2**14:
            warn(
                f"{self.name} has 16-bit images, but fit saw none, so white is taken as {white}. "
                f"Their brightest value is {peak}, which looks dark. Save them like the images of fit."
            )
        return white


def image_array(array: np.ndarray, ids: Sequence[str], name: str, layout: str | None) -> ImageItems:
    """The images in a user's own array."""
    layout = _choose_layout(array.shape, layout, name)
    if layout == "NHW":
        array = array[:, None]
    pixels = np.moveaxis(array, -1, 1) if layout == "NHWC" else array
    levels = np.zeros(len(pixels), LEVELS)
    levels["peak"] = _checked_peaks(pixels, name)
    if pixels.dtype.kind in "bf":
        levels["white"] = 1
    elif pixels.dtype.itemsize == 1:
        levels["white"] = 255
    return ImageItems(pixels, levels, ids, name, layout)


def in_words(shape: tuple[int, int, int]) -> str:
    channels, height, width = shape
    colours = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    return f"{height}x{width} (height x width), {colours}"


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
