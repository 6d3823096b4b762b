"""One image file in, pixels of a given shape out. The result depends on that file alone."""

import io
import sys
import warnings

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from unbraid.data.images.items import MAX_16_BIT, ROUNDING

MAX_PIXELS = 150_000_000
SUFFIXES: tuple[str, ...] = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp")
SUFFIXES += (".pgm", ".ppm", ".pbm")
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "GIF", "WEBP")
_LUMA = (0.299, 0.587, 0.114)  # as Pillow uses for 8-bit images
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
HEADER = np.dtype([("size", np.int32, 2), ("channels", np.int32), ("bits", np.int32)])


def read_header(content: bytes) -> tuple[tuple[int, int], int, int]:
    """An image's upright height and width, its channels, and 8, 16 for deeper integers, or 32 for floats."""
    with _open(content) as image:
        width, height = image.size
        if image.format == "TIFF":  # whether `size` is already turned depends on Pillow's version
            width, height = (image.getexif()[tag] for tag in (Tag.ImageWidth, Tag.ImageLength))
        exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
        if exif.get(Tag.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        return (height, width), 1 if _is_grey(image) else 3, _bits(image)


def decode(content: bytes, shape: tuple[int, int, int]) -> tuple[np.ndarray, int, int]:
    """Upright pixels of `shape`, and for a deep image its floor and its brightest value before resizing.

    Deep images keep their raw values as uint16, counted from the floor, which is the lowest value if that is
    negative and otherwise 0. Floats in [0, 1] are spread over the range of uint16.
    """
    channels, height, width = shape
    with _open(content) as image:
        if _bits(image) == 8:
            image.draft(None, (4 * max(height, width),) * 2)  # lets JPEG skip detail that would be lost
            flat = _on_white(ImageOps.exif_transpose(image)).convert("L" if channels == 1 else "RGB")
            pixels = np.asarray(flat.resize((width, height), Image.Resampling.BILINEAR))
            return np.atleast_3d(pixels).transpose(2, 0, 1), 0, 0
        deep = _deep_grey(image) if len(image.getbands()) == 1 else _deep_colour(image, content)
        clear = (image.info.get("transparency", -1) == deep.T).all(axis=-1).T  # one colour may be transparent
    floor = deep.min(initial=0)
    peak = deep.max(where=~clear, initial=floor)
    deep = np.where(clear, np.float32(MAX_16_BIT), deep - floor)
    planes = [
        np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))
        for plane in deep
    ]
    if len(planes) > channels:
        planes = [np.tensordot(_LUMA, planes, axes=1)]
    return np.broadcast_to(np.rint(planes).astype(np.uint16), shape), int(floor), int(peak)


def _open(content: bytes) -> Image.Image:
    too_large = f"it has more than {MAX_PIXELS:,} pixels, which is the limit"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise ValueError(too_large) from None
    except Image.UnidentifiedImageError:
        raise ValueError("it is not an image of a known kind" if content else "it is empty") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(too_large)
    if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a photo and its preview
        raise ValueError("it has several pages or frames, and each item needs a file of its own")
    if isinstance(image, TiffImageFile) and np.max(image.tag_v2.get(Tag.BitsPerSample, 1)) > 8:
        # Pillow opens these two kinds, but returns wrong pixels.
        if image.tag_v2.get(Tag.PlanarConfiguration) == 2 and len(image.getbands()) > 1:
            raise ValueError("it stores 16-bit colour in separate planes, and needs converting to PNG")
        if image.tag_v2.get(Tag.PhotometricInterpretation) == 0:
            raise ValueError("it stores 16-bit grey with 0 as white, and needs converting to PNG")
    return image


def _raw_mode(image: Image.Image) -> str:
    """How the file stores a pixel, such as "RGB;16B". It is known only until the image is loaded."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0][3] if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _bits(image: Image.Image) -> int:
    if image.mode == "F":
        return 32
    deep = image.mode.startswith("I") or _raw_mode(image).endswith((";16B", ";16L", ";16N"))
    return 16 if deep or _ppm_top(image) > 255 else 8


def _ppm_top(image: Image.Image) -> int:
    """The value that a colour PPM file declares as white. It may be 0 for 255, and is 0 for other files."""
    arguments = image.tile[0][3] if (image.format, image.mode) == ("PPM", "RGB") else ""  # type: ignore[attr-defined]
    return arguments[1] if isinstance(arguments, tuple) else 0


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        return not np.ptp(np.reshape(image.getpalette() or [0, 0, 0], (-1, 3)), axis=1).any()
    return Image.getmodebase(image.mode) == "L" or _raw_mode(image) == "LA;16B"


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _deep_grey(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(ImageOps.exif_transpose(image), dtype=np.float32)[None]
    top = 1 if image.mode == "F" else MAX_16_BIT
    floor = 0 if image.mode == "F" else pixels.min(initial=0)
    if not (pixels.min() >= floor - ROUNDING and pixels.max() <= floor + top + ROUNDING):
        raise ValueError(
            f"its values run from {pixels.min():g} to {pixels.max():g}, and need scaling to floats in [0, 1] "
            "or to 16-bit integers"
        )
    return pixels.clip(floor, top) * np.float32(MAX_16_BIT / top)


def _deep_colour(image: Image.Image, content: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which would leave 12-bit data 16 levels.

    Decoding again with the byte order swapped gives the low byte.
    """
    if top := _ppm_top(image):  # its numbers are those of a grey file of three times the width
        header = b"P%d %d %d %d\n" % (int(content[1:2]) - 1, 3 * image.width, image.height, top)
        grey = _deep_grey(_open(header + content[image.tile[0][2] :]))  # type: ignore[attr-defined]
        return grey.reshape(image.height, image.width, 3).transpose(2, 0, 1)
    mode = _raw_mode(image)
    if mode == "LA;16B":
        both = _load_as(content, "RGBA")
        pixels = both[0::2] * 256 + both[1::2]
    elif mode.startswith(("RGB;", "RGBA;", "RGBX;")):
        pixels = _load_as(content, mode) * 256 + _load_as(content, mode[:-1] + _OTHER_BYTE[mode[-1]])
    else:
        raise ValueError(f"its 16-bit pixel format ({mode}) is not grey or RGB")
    if image.mode != "RGBA":
        return pixels[:3]
    opacity = pixels[-1] / MAX_16_BIT
    return pixels[:-1] * opacity + MAX_16_BIT * (1 - opacity)


def _load_as(content: bytes, raw_mode: str) -> np.ndarray:
    with _open(content) as image:
        tiles = image.tile  # type: ignore[attr-defined]
        for position, tile in enumerate(tiles):
            fields = (*tile[:3], (raw_mode, *tile[3][1:]) if isinstance(tile[3], tuple) else raw_mode)
            tiles[position] = getattr(tile, "_make", tuple)(fields)  # a plain tuple before Pillow 11
        return np.asarray(ImageOps.exif_transpose(image), dtype=np.float32).transpose(2, 0, 1)
