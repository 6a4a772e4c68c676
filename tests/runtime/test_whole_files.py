"""Files that are odd but whole open, and files that lack picture data do not."""

import io
import threading
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

import bsq
from bsq_runtime.media.pillow_settings import strict
from bsq_runtime.media.readers import jxl
from bsq_runtime.media.reading import file_pixels, read_picture
from builders import EVERY_FORMAT, chunk, png
from support import file_of, photo, shared

PHOTO = photo(160, 120)
UNCODED = ("TIFF", "BMP", "PPM")  # in which zeros are just black


def read(source, **options):
    return np.asarray(read_picture(source, **options).whole())


@pytest.fixture(params=[False, True], ids=["default", "LOAD_TRUNCATED_IMAGES"])
def lenient(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)
    yield
    assert ImageFile.LOAD_TRUNCATED_IMAGES is request.param


@pytest.mark.parametrize("share", [0.4, 0.67, 0.95])
@pytest.mark.parametrize("name", EVERY_FORMAT)
def test_a_cut_file_and_a_tail_of_zeros_are_refused(lenient, name, share):
    data = EVERY_FORMAT[name](PHOTO)
    cut = data[: int(len(data) * share)]
    for damaged in [cut] + [cut.ljust(len(data), b"\0")] * (name not in UNCODED):
        with pytest.raises(bsq.BadImage):
            read(damaged)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TGA"])
def test_a_cut_file_is_refused_as_a_pil_image_too(lenient, format):
    data = file_of(PHOTO, format)
    with pytest.raises(bsq.BadImage):
        read(Image.open(io.BytesIO(data[: len(data) * 2 // 3])))


def test_other_threads_keep_their_own_setting(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    theirs = []
    with strict():
        (
            thread := threading.Thread(
                target=lambda: theirs.append(bool(ImageFile.LOAD_TRUNCATED_IMAGES))
            )
        ).start()
        thread.join()
        assert theirs == [True] and not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("name", EVERY_FORMAT)
def test_a_flat_bottom_and_padding_are_not_damage(name, level):
    pixels = np.pad(PHOTO, [(0, 400), (0, 0), (0, 0)], constant_values=level)
    data = EVERY_FORMAT[name](pixels)
    assert read(data).shape[:2] == (520, 160) and file_pixels(data) == 520 * 160
    if "JPEG XL" not in name:
        assert np.array_equal(read(data + bytes(512)), read(data))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_all_its_data_and_not_its_end_marker(lenient, options):
    data = file_of(PHOTO, "JPEG", quality=95, **options)
    for whole in (data[:-2], data[:-1], data[:-2] + bytes(300)):
        assert np.array_equal(read(whole), read(data))
    cuts = [data[:-12], data[:-200], data[: data.rindex(b"\xff\xda")]]
    for cut in cuts + [data[: len(data) // 2] + b"\xff\xd9"] * (not options):
        with pytest.raises(bsq.BadImage):
            read(cut)


@pytest.mark.parametrize("late", [False, True])
def test_png_text_never_stops_the_picture(late):
    big, endless = (b"Notes\0\0" + zlib.compress(b"words " * n) for n in (500_000, 5_000_000))
    for extra, notes, kept in (
        (chunk(b"zTXt", big), 0, True),
        (chunk(b"zTXt", endless), 1, False),
        (chunk(b"zTXt", b"Notes\0\0not deflated"), 1, False),
        (chunk(b"tEXt", b"Notes\0words")[:-1] + b"?", 1, False),
        (chunk(b"tEXt", b"transparency\0words") + chunk(b"tEXt", b"gamma\0words"), 0, True),
    ):
        picture = read_picture(png(PHOTO, extra, late=late))
        assert np.array_equal(picture.whole(), PHOTO)
        assert (len(picture.notes), "text" in picture.parts) == (notes, kept)


def test_a_flipped_bit_in_a_png_is_refused():
    data = bytearray(file_of(PHOTO, compress_level=0))
    data[len(data) // 2] ^= 1
    with pytest.raises(bsq.BadImage, match="checksum"):
        read(bytes(data))


@pytest.mark.parametrize("format", ["JPEG", "WebP", "PNG", "TIFF"])
@pytest.mark.parametrize(
    "said",
    [
        "tiff:Orientation='6'/>",
        'tiff:Orientation = "6"/>',
        "><tiff:Orientation>6</tiff:Orientation></a>",
    ],
)
def test_an_xmp_orientation_is_applied_once(format, said):
    xmp = f"<a {said}".encode()
    extra = chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp)
    data = (
        png(PHOTO, extra)
        if format == "PNG"
        else file_of(PHOTO, format, xmp=xmp, tiffinfo={700: xmp})
    )
    picture = read_picture(data)
    assert np.abs(np.rot90(PHOTO, -1).astype(int) - picture.whole()).mean() < 6
    assert b"6" not in picture.parts["xmp"]


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([8, 10, 12, 15, 16]))
def test_a_jpeg_xl_header(width, height, depth):
    samples = np.zeros((height, width), np.uint8 if depth == 8 else np.uint16)
    data = bytes(imagecodecs.jpegxl_encode(samples, lossless=True, effort=1, bitspersample=depth))
    assert jxl.read_header(data) == ((width, height), depth, False)


def test_an_animated_jpeg_xl_needs_a_choice():
    data = bytes(imagecodecs.jpegxl_encode(np.stack([PHOTO, PHOTO[::-1]]), lossless=True))
    with pytest.raises(bsq.BadImage, match="frames"):
        read(data)
    assert np.array_equal(read(data, frame=1), PHOTO[::-1])
    with pytest.raises(bsq.InvalidArgument, match="no frame 2"):
        read(data, frame=2)


@pytest.mark.parametrize("format", ["JPEG", "TIFF", "GIF", "AVIF", "WebP"])
def test_the_limit_on_pixels_is_ours_and_not_pillows(monkeypatch, format):
    data = file_of(PHOTO, format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_picture(data).size == (160, 120) and Image.MAX_IMAGE_PIXELS == 1000


def test_a_tiff_is_weighed_by_its_picture_and_not_its_preview():
    small, large = Image.fromarray(PHOTO[:8, :8]), ImageOps.flip(Image.fromarray(PHOTO))
    large.encoderinfo = {"tiffinfo": {254: 0}}
    data = file_of(small, "TIFF", tiffinfo={254: 1}, save_all=True, append_images=[large])
    assert file_pixels(data) == 160 * 120 and np.array_equal(read(data), large)


def test_the_interrupted_downloads():
    paths = list(shared("ordinary").glob("zero-tail-*"))
    assert len(paths) == 4
    for path in paths:
        with pytest.raises(bsq.BadImage, match="damaged"):
            read(path)
