"""Image files: decoding, sizes, intensity and the cache."""

import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from unbraid.data import InputError, InputWarning
from unbraid.data.images import decoding as image_decoding
from unbraid.data.images import files as image_files
from unbraid.data.items import read_items
from unbraid.data.preprocessing import Preprocessor

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]
DEEP = RNG.integers(0, 4096, (6, 8, 3), dtype=np.uint16)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


def save(path, pixels, **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def pixels_of(path, **options):
    items = read_items(path, **options)
    fitted = Preprocessor.fit(items)
    return fitted.inverse(fitted.transform(items)[:])


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.bmp", "a.pgm"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
def test_lossless_formats_are_exact(folder, name, pixels):
    np.testing.assert_allclose(pixels_of(save(folder / name, pixels))[0], pixels / 255, atol=1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize(("factor", "white"), [(1, 4095), (16, 65535)])
def test_deep_grey_keeps_every_level(folder, name, factor, white):
    pixels = DEEP[..., 0] * factor
    stored = pixels.astype(np.int32) if name == "a.pgm" else pixels  # as Pillow 10 writes it
    np.testing.assert_allclose(pixels_of(save(folder / name, stored))[0], pixels / white, atol=1e-6)


def deep_png(pixels, colour_type):
    """Pillow cannot write 16-bit PNG with several channels."""
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = [b"IHDR" + header, b"IDAT" + data, b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(("colour_type", "pixels"), [(2, DEEP), (6, DEEP), (4, DEEP[..., 0])])
def test_deep_colour_and_alpha_keep_every_level(folder, colour_type, pixels):
    stored = pixels if colour_type == 2 else np.dstack([pixels, np.full((6, 8), 65535)])
    (folder / "a.png").write_bytes(deep_png(stored, colour_type))
    np.testing.assert_allclose(pixels_of(folder)[0], pixels / 4095, atol=1e-6)


def test_each_depth_has_its_own_white(folder):
    save(folder / "a.png", GREY)
    save(folder / "b.png", DEEP[..., 0])
    save(folder / "c.tif", (GREY / 510).astype(np.float32))
    np.testing.assert_allclose(pixels_of(folder), [GREY / 255, DEEP[..., 0] / 4095, GREY / 510], atol=1e-5)


def test_palettes_show_their_colours_and_transparency_is_white(folder):
    image = Image.new("P", (2, 1))
    image.putpalette([255, 0, 0, 0, 0, 255])
    image.putpixel((1, 0), 1)
    image.save(folder / "a.png")
    image.save(folder / "b.png", transparency=1)
    save(folder / "c.png", np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], dtype=np.uint8))
    expected = [[[1, 0, 0], [0, 0, 1]], [[1, 0, 0], [1, 1, 1]], [[0, 0, 0], [1, 1, 1]]]
    np.testing.assert_array_equal(pixels_of(folder)[:, 0], expected)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(folder, name):
    exif = Image.Exif()
    exif[274] = 6
    save(folder / name, GREY, exif=exif, **({"quality": 100} if name == "a.jpg" else {}))
    np.testing.assert_allclose(pixels_of(folder)[0], np.rot90(GREY, -1) / 255, atol=0.02)


def test_a_folder_and_its_zip_agree(folder, tmp_path):
    save(folder / "b/1.png", COLOUR)
    save(folder / "a/2.png", GREY)
    for name in ("Thumbs.db", "._2.png", "notes.txt"):
        (folder / "a" / name).write_text("litter")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "images")
    for path in (folder, f"{archive}/images"):
        assert read_items(path).ids == ["a/2.png", "b/1.png"]
        np.testing.assert_allclose(pixels_of(path) * 255, [np.dstack([GREY] * 3), COLOUR], atol=1e-4)
    assert read_items(folder).take([1]).paths == [str(folder / "b/1.png")]
    assert read_items(f"{archive}/images/b/1.png").ids == ["1.png"]


def test_default_and_chosen_sizes(folder):
    save(folder / "a.png", np.zeros((100, 200), dtype=np.uint8))
    assert pixels_of(folder).shape == (1, 32, 64)
    assert "Scaled from 100x200" in read_items(folder).describe()
    assert pixels_of(folder, size=(5, 9), channels=3).shape == (1, 5, 9, 3)
    with pytest.raises(InputError, match="size=0 must"):
        read_items(folder, size=0)


def test_a_file_gives_the_same_pixels_whatever_lies_beside_it(folder, tmp_path):
    save(folder / "a.png", DEEP[..., 0] // 8)
    save(folder / "b.png", DEEP[:5, :5, 0])
    fitted = Preprocessor.fit(read_items(folder, size=7))
    save(tmp_path / "new/z.png", COLOUR)
    shutil.copy(folder / "a.png", tmp_path / "new")
    np.testing.assert_array_equal(fitted.transform(tmp_path / "new")[0], fitted.transform(folder)[0])
    assert fitted.transform(folder / "a.png")[0].max() < 0.126


def test_unreadable_files_are_named_or_skipped(folder):
    content = save(folder / "b.png", COLOUR).read_bytes()
    (folder / "a.png").write_bytes(content[:100])
    with pytest.raises(InputError, match=r"a\.png cannot be read.*skip_unreadable"):
        read_items(folder)
    (folder / "c.jpg").write_text("not a photo")
    with pytest.warns(InputWarning, match="skipped 2"):
        items = read_items(folder, skip_unreadable=True)
    assert items.ids == ["b.png"]
    fitted = Preprocessor.fit(read_items(folder / "b.png", size=5))
    np.testing.assert_array_equal(fitted.transform(items)[:], fitted.transform(folder / "b.png")[:])


def test_what_cannot_be_an_item_is_refused(folder, monkeypatch):
    with pytest.raises(InputError, match="It is empty"):
        read_items(folder)
    with pytest.raises(InputError, match="several pages"):
        read_items(save(folder / "a.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)]))
    with pytest.raises(InputError, match=r"need scaling to floats in \[0, 1\]"):
        read_items(save(folder / "b.tif", GREY.astype(np.float32)))
    with pytest.raises(InputError, match="0 as white"):
        read_items(save(folder / "d.tif", DEEP[..., 0], tiffinfo={262: 0}))
    monkeypatch.setattr(image_decoding, "MAX_PIXELS", 47)
    with pytest.raises(InputError, match="more than 47 pixels"):
        read_items(save(folder / "c.png", GREY))


def test_files_are_decoded_once_until_they_change(folder, cache, monkeypatch):
    calls = []
    monkeypatch.setattr(
        image_files, "decode", lambda *a, **k: calls.append(1) or image_decoding.decode(*a, **k)
    )
    save(folder / "a.png", GREY)
    np.testing.assert_array_equal(pixels_of(folder), pixels_of(folder))
    assert len(calls) == 1
    save(folder / "a.png", np.full_like(GREY, 255))
    assert pixels_of(folder).min() == 1
    assert len(list(cache.rglob("pixels-*/records.npy"))) == 1


def test_files_that_have_changed_are_not_decoded_at_another_size(folder):
    items = read_items(save(folder / "a.png", GREY))
    fitted = Preprocessor.fit(read_items(folder, size=5))
    save(folder / "a.png", COLOUR)
    with pytest.raises(InputError, match="changed since they were read"):
        fitted.transform(items)


def test_an_interrupted_or_damaged_cache_is_rebuilt(folder, cache, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    save(folder / "a.png", GREY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(image_files, "decode", interrupt)
        read_items(folder)
    assert not list(cache.rglob("pixels-*/records.npy"))
    read_items(folder)
    next(cache.rglob("pixels-*/records.npy")).write_bytes(b"")
    np.testing.assert_allclose(pixels_of(folder)[0], GREY / 255, atol=1e-6)


def test_a_cache_that_cannot_be_written_names_the_remedy(folder, cache):
    cache.write_text("a file in the way")
    with pytest.raises(InputError, match="UNBRAID_CACHE"):
        read_items(save(folder / "a.png", GREY))


@pytest.mark.parametrize(("top", "kind"), [(4095, 6), (65535, 6), (65535, 3)])
def test_deep_colour_ppm_keeps_every_level(folder, top, kind):
    numbers = DEEP.astype(">u2").tobytes() if kind == 6 else " ".join(map(str, DEEP.ravel())).encode()
    (folder / "a.ppm").write_bytes(b"P%d\n# a camera\n8 6\n%d\n" % (kind, top) + numbers)
    np.testing.assert_allclose(pixels_of(folder)[0], DEEP / 4095, atol=2e-5)


@pytest.mark.parametrize(("colour_type", "pixels"), [(0, DEEP[..., 0]), (2, DEEP)])
def test_the_transparent_colour_of_a_deep_png_is_white(folder, colour_type, pixels):
    chunk = b"tRNS" + np.array(pixels[0, 0], ">u2").tobytes()
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    opaque = deep_png(pixels, colour_type)
    (folder / "a.png").write_bytes(opaque[:33] + framed + opaque[33:])
    expected = pixels / 4095
    expected[0, 0] = 1
    np.testing.assert_allclose(pixels_of(folder)[0], expected, atol=1e-6)
