"""Printed digits, drawn with the fonts that matplotlib ships. They are sharp, and need no download."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from unbraid.data.benchmarks.sets import DomainSet, FactorSet
from unbraid.data.errors import InputError

FONTS = ("DejaVuSans", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "cmr10", "cmss10", "cmtt10")
SIDE = 24
_CANVAS, _HEIGHT, _HEAVIEST = 4 * SIDE, 60, 5  # in pixels, before an image is shrunk to `SIDE`


def slanted_glyphs(n: int = 1000, random_state: int = 0) -> FactorSet:
    """`n` printed digits of 24x24 pixels, each with a slant `t` of up to 30 degrees, rightwards if positive.

    Font, weight, width and height vary at random. `group` numbers the combinations of digit, font and
    weight, so `split` holds out shapes that the rest do not have.
    """
    if n < 1:
        raise InputError(f"n must be at least 1; got {n}.")
    random = np.random.default_rng(random_state)
    t = random.uniform(-30, 30, n)
    x, group = _draw(np.arange(n) % 10, t, np.zeros(n), random)
    return FactorSet(x, t, group)


def rotated_glyphs(
    angles: Sequence[float] = (0, 15, 30, 45, 60, 75), per_class: int = 50, random_state: int = 0
) -> DomainSet:
    """Printed digits `y` of 24x24 pixels, turned counter-clockwise by the angle `d`, which is the domain.

    Font, weight, width and height are drawn anew for each image, as is a slant of up to 5 degrees. Another
    `random_state` gives other images in the same fonts. They are far easier than handwriting.
    """
    if np.ndim(angles) != 1 or not len(angles):
        raise InputError(f"angles must be a list of degrees, such as (0, 30); got {angles!r}.")
    if per_class < 1:
        raise InputError(f"per_class must be at least 1; got {per_class}.")
    random, d = np.random.default_rng(random_state), np.repeat(angles, 10 * per_class)
    y = np.arange(len(d)) % 10
    return DomainSet(_draw(y, random.uniform(-5, 5, len(d)), d, random)[0], y, d)


def _draw(
    digits: np.ndarray, slants: np.ndarray, angles: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The images in random styles, and the number of each one's shape."""
    counts = 10, len(FONTS), _HEAVIEST + 1
    shapes = np.column_stack([digits, random.integers(counts[1:], size=(len(digits), 2))])
    images, centre = [], np.full(2, _CANVAS / 2)
    for shape, slant, angle in zip(shapes.tolist(), np.radians(slants), np.radians(angles), strict=True):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        lean = np.array([[1, -np.tan(slant)], [0, 1]])
        back = np.linalg.inv(turn @ lean * random.uniform(0.9, 1.1, 2))  # from a drawn pixel to its source
        affine = np.column_stack([back, centre - back @ centre]).ravel().tolist()
        drawn = _upright(*shape).transform(
            (_CANVAS, _CANVAS), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        )
        images.append(np.asarray(drawn.reduce(_CANVAS // SIDE)))
    return np.stack(images)[:, None], np.ravel_multi_index(tuple(shapes.T), counts)


@cache
def _upright(digit: int, font: int, weight: int) -> Image.Image:
    """A digit of the standard height, in the middle of the canvas."""
    import matplotlib

    face = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{FONTS[font]}.ttf"), 160)
    page, canvas = Image.new("L", (240, 240)), Image.new("L", (_CANVAS, _CANVAS))
    ImageDraw.Draw(page).text((120, 120), str(digit), 255, face, anchor="mm", stroke_width=1 + weight)
    ink = page.crop(page.getbbox())
    ink = ink.resize((round(ink.width * _HEIGHT / ink.height), _HEIGHT))
    canvas.paste(ink, ((_CANVAS - ink.width) // 2, (_CANVAS - _HEIGHT) // 2))
    return canvas
