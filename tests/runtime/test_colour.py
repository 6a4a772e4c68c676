"""Colours come out as a viewer would show them, on every way out."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.reading import read_picture
from builders import (
    GAMUTS,
    chunk,
    grey_profile,
    heic,
    linear,
    png,
    samples_of,
    signal_of,
    signalled,
    viewed,
    with_property,
)
from support import file_of, photo, psnr, shared

PHOTO = photo(96, 64)
GREY = np.asarray(Image.fromarray(PHOTO).convert("L"))
GREY_AS_RGB = np.dstack([GREY] * 3)
OUTPUTS = ("png", "jpeg", "webp", "avif", "tiff", "bmp")


def seen(source):
    return np.asarray(as_viewed(read_picture(source)).whole())


def in_gamut(primaries, transfer, light=None):
    return signal_of((linear(PHOTO) if light is None else light) @ GAMUTS[primaries].T, transfer)


@pytest.mark.parametrize("container", ["PNG", "AVIF", "HEIC"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "depth"),
    [
        (12, 13, 8),
        (9, 13, 10),
        (1, 4, 8),
        (1, 8, 10),
        (9, 16, 10),
        (12, 16, 10),
        (9, 18, 10),
        (9, 16, 8),
    ],
)
def test_code_points(container, primaries, transfer, depth):
    data = signalled(container, in_gamut(primaries, transfer), primaries, transfer, depth)
    assert psnr(seen(data), PHOTO) > (38 if (transfer, depth) == (16, 8) else 43)
    picture = read_picture(data)
    assert ("HDR mapped to SDR" in picture.notes) == (transfer > 15)
    assert ("icc_profile" in picture.parts) == (primaries != 1 or transfer == 4)


def test_a_wide_gamut_is_kept_and_not_clipped(client):
    green = np.zeros((96, 96, 3)) + np.array([0.1, 0.9, 0.1])
    decoded = client.decompress(client.compress(signalled("AVIF", green, 9, 13, 8), 90))
    assert (
        np.abs(np.asarray(decoded) - 255 * green).mean() < 6
        and viewed(decoded).getpixel((9, 9))[0] == 0
    )


@pytest.mark.parametrize("transfer", [16, 18])
def test_highlights_roll_off_and_the_rest_stays(transfer):
    nits = np.array([0, 20, 100, 203, 300, 500, 1000])
    light = np.broadcast_to((nits / 203).repeat(8)[None, :, None], (8, 56, 3))
    levels = seen(signalled("PNG", signal_of(light, transfer), 9, transfer, 16))[0, ::8, 1].astype(
        int
    )
    assert np.abs(levels[:3] - 255 * signal_of(nits[:3] / 203, 13)).max() <= 1
    assert levels[3] >= 238 and (np.diff(levels) > 0).all() and levels[-1] == 255


def test_hdr_keeps_its_alpha():
    alpha = GREY.astype(np.uint16) * 257
    data = png(
        np.dstack([samples_of(in_gamut(9, 16), 16), alpha]), chunk(b"cICP", bytes([9, 16, 0, 1]))
    )
    assert np.array_equal(read_picture(data).whole().getchannel("A"), GREY)


def test_hdr_that_a_profile_announces():
    profile = read_picture(signalled("PNG", in_gamut(9, 13), 9, 13, 8)).parts["icc_profile"]
    entry = profile.index(b"cprt")
    tagged = (
        profile[:entry] + struct.pack(">4sII", b"cicp", len(profile), 12) + profile[entry + 12 :]
    )
    tagged += b"cicp" + bytes([0, 0, 0, 0, 9, 16, 0, 1])
    assert (
        psnr(seen(file_of(samples_of(in_gamut(9, 16), 8), "TIFF", icc_profile=tagged)), PHOTO) > 38
    )


def test_deep_linear_jpeg_xl_loses_no_shadows():
    data = bytes(imagecodecs.jpegxl_encode(samples_of(linear(PHOTO), 16), lossless=True))
    assert psnr(seen(data), PHOTO) > 55


@pytest.mark.parametrize("depth", [10, 12, 16])
@pytest.mark.parametrize("image", [PHOTO, GREY])
def test_deep_jpeg_2000_keeps_its_white(depth, image):
    image = np.where(image > 200, 255, image)
    data = imagecodecs.jpeg2k_encode(
        samples_of(image / 255, depth), bitspersample=depth, reversible=True
    )
    picture = read_picture(bytes(data))
    assert np.array_equal(picture.whole(), image) and picture.notes == [f"{depth}-bit scaled to 8"]


def gamma_grey(gamma):
    return samples_of(linear(GREY) ** (1 / gamma), 8)


P3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
WAYS_IN = {
    "gAMA": lambda: (
        png(samples_of(linear(PHOTO) ** 0.7, 8), chunk(b"gAMA", (70000).to_bytes(4))),
        PHOTO,
    ),
    "grey gAMA": lambda: (
        png(gamma_grey(1 / 0.7), chunk(b"gAMA", (70000).to_bytes(4))),
        GREY_AS_RGB,
    ),
    "grey profile": lambda: (
        file_of(gamma_grey(1.5), "JPEG", quality=98, icc_profile=grey_profile(1.5)),
        GREY_AS_RGB,
    ),
    "nclx": lambda: (signalled("AVIF", in_gamut(12, 13), 12, 13, 8), PHOTO),
    "PQ": lambda: (signalled("HEIC", in_gamut(9, 16), 9, 16, 10), PHOTO),
}


@pytest.mark.filterwarnings("ignore::bsq.LossWarning")
@pytest.mark.parametrize("name", WAYS_IN)
def test_every_way_out(client, name):
    data, expected = WAYS_IN[name]()
    small = client.compress(data, 90)
    assert small == client.compress(Image.open(io.BytesIO(data)) if name != "PQ" else data, 90)
    for out in (client.decompress(small), *(client.decompress(small, format=f) for f in OUTPUTS)):
        assert psnr(viewed(out), expected) > 32
    assert (
        psnr(
            client.detokenize(client.tokenize(data, 36)),
            client.detokenize(client.tokenize(expected, 36)),
        )
        > 33
    )


def test_linear_light_is_coded_as_well_as_any_and_keeps_its_gamma(client):
    stored = samples_of(linear(PHOTO), 8)
    data = png(stored, chunk(b"gAMA", (100_000).to_bytes(4)))
    out = Image.open(io.BytesIO(client.decompress(client.compress(data, 90), format="png")))
    usual = psnr(client.decompress(client.compress(PHOTO, 90)), PHOTO)
    assert out.info == {"gamma": 1} and psnr(viewed(out), PHOTO) > usual - 1.5
    assert 33 <= psnr(client.decompress(client.compress(data, psnr=33)), stored) < 33.3


def test_chrm(embedded):
    data = png(
        samples_of(in_gamut(12, 13), 8), chunk(b"cHRM", P3), chunk(b"gAMA", (45455).to_bytes(4))
    )
    assert psnr(seen(data), PHOTO) > 48
    small = embedded.compress(data, 90)
    assert psnr(viewed(embedded.decompress(small, format="webp")), PHOTO) > 33
    assert P3 in embedded.decompress(small, format="png")


def test_a_png_that_spells_out_srgb_is_left_alone():
    points = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
    assert np.array_equal(
        seen(png(PHOTO, chunk(b"cHRM", points), chunk(b"gAMA", (45455).to_bytes(4)))), PHOTO
    )


def test_grey_with_alpha_and_a_profile(embedded):
    stored = np.dstack([gamma_grey(1.5), GREY | 1])
    for data in (
        file_of(stored, icc_profile=grey_profile(1.5)),
        file_of(stored, "AVIF", quality=100, subsampling="4:0:0", icc_profile=grey_profile(1.5)),
    ):
        small = embedded.compress(data, 90)
        for format in ("png", "webp", "tiff"):
            out = Image.open(io.BytesIO(embedded.decompress(small, format=format)))
            assert psnr(viewed(out), GREY_AS_RGB) > 33 and psnr(out.getchannel("A"), GREY | 1) > 50


def test_narrow_ranges_are_widened_once():
    narrow = np.rint(16 + GREY * (219 / 255)).astype(np.uint8)
    for data in (
        heic(narrow, save_nclx_profile=True, full_range_flag=0),
        heic(np.dstack([narrow, narrow | 255]), save_nclx_profile=True, full_range_flag=0),
        file_of(GREY, "AVIF", quality=100, range="limited"),
        png(narrow, chunk(b"cICP", bytes([1, 13, 0, 0]))),
    ):
        assert psnr(seen(data), GREY_AS_RGB) > 42
    assert (
        psnr(seen(heic(PHOTO, chroma=444, save_nclx_profile=True, full_range_flag=0)), PHOTO) > 40
    )


@pytest.mark.parametrize("orientation", [1, 6])
def test_avif_is_cropped_before_it_is_turned(orientation):
    (exif := Image.Exif())[274] = orientation
    whole = file_of(PHOTO, "AVIF", quality=100, subsampling="4:4:4", exif=exif.tobytes())
    data = with_property(whole, b"clap", struct.pack(">8i", 60, 1, 40, 1, -10, 1, 4, 2))
    expected = Image.fromarray(PHOTO[14:54, 8:68])
    expected.info["exif"] = exif.tobytes()
    assert psnr(seen(data), ImageOps.exif_transpose(expected)) > 45


def test_the_ordinary_files():
    names = sorted(shared("ordinary").glob("*.expected.png"))
    assert len(names) > 20
    for expected in names:
        (path,) = set(expected.parent.glob(expected.name.replace("expected.png", "*"))) - {expected}
        assert psnr(seen(path), seen(expected)) > 41, path.name
