"""Lossless tiles, flat colour and grey, which the codec chooses by itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import bsq
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import FLAT, ChunkType, deflate
from bsq_runtime.stills import lossless
from support import file_of, photo, psnr, shared

pytestmark = pytest.mark.xdist_group("drafts")


@pytest.fixture(scope="module")
def embedded(drafts):
    return bsq.Client(model=drafts / "next", threads=1, device="cpu")


@pytest.fixture(scope="module")
def remote(drafts_server):
    with bsq.Client(drafts_server.address, model="next") as client:
        yield client


def page(width, height):
    image = Image.new("1", (width, height), 1)
    for top in range(0, height, 11):
        ImageDraw.Draw(image).text((2, top), f"Line {top}: sphinx of black quartz. " * 8)
    return np.asarray(image.convert("RGB"))


def types(data):
    chunks = sorted(container.read(data).chunks, key=lambda key: key[1])
    return [type.name for type, _ in chunks if type != ChunkType.ALPHA]


@pytest.mark.parametrize(
    "target", [{}, {"quality": 100}, {"psnr": 70}, {"size": 9999}, {"effort": 9}]
)
def test_a_page_is_stored_exactly(embedded, target):
    data = embedded.compress(image := page(200, 100), **target)
    assert np.array_equal(embedded.decompress(data), image)
    assert len(data) < 1.1 * len(file_of(image, "WEBP", lossless=True))


@pytest.mark.parametrize(
    "name", ["scan-1bit", "qr-code", "code-editor", "red-on-blue", "flat-colours"]
)
def test_ordinary_drawn_files(embedded, name):
    image = Image.open(shared("ordinary") / f"{name}.png")
    data = embedded.compress(image)
    assert psnr(embedded.decompress(data).convert("RGB"), image.convert("RGB")) > 90
    assert len(data) < 1.1 * len(file_of(image, "WEBP", lossless=True)) + 25


def test_photographs_do_not_pay_for_the_attempt(embedded, monkeypatch):
    monkeypatch.setattr(lossless, "encode", None)
    for image in (photo(), photo()[..., 1], np.pad(photo(), [(40, 40), (90, 90), (0, 0)])):
        assert types(embedded.compress(image)) == ["LEARNED"]


@pytest.fixture(scope="module")
def mixed(embedded):
    """A page in the first tile and a photograph in the second, with a hole in each."""
    pixels = np.hstack([page(1024, 48), photo(200, 48)])
    pixels = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    pixels[:5, 500:520, 3] = pixels[:5, 1100:1120, 3] = 0
    return pixels, embedded.compress(pixels)


def test_each_tile_goes_its_own_way_and_leaves_no_seam(embedded, mixed):
    pixels, data = mixed
    assert types(data) == ["LOSSLESS", "LEARNED"]
    decoded, seen = np.asarray(embedded.decompress(data)), pixels * (pixels[..., 3:] > 0)
    assert np.array_equal(decoded[:, :1024], seen[:, :1024])
    assert np.array_equal(decoded[..., 3], pixels[..., 3]) and not decoded[:5, 1100:1120].any()
    learned = np.asarray(embedded.detokenize(embedded.tokenize(pixels[..., :3])))
    edge = np.s_[:, 1024:1040, :3]
    assert psnr(decoded[edge], pixels[edge]) > psnr(learned[edge], pixels[edge]) - 1
    assert embedded.run("compress", pixels, measure=True).psnr == pytest.approx(
        embedded.verify(data, pixels)
    )


def test_parts_of_a_mixed_picture(client, mixed):
    whole = client.decompress(data := mixed[1])
    for box in ((3, 3, 90, 40), (1000, 0, 1050, 48), (1030, 7, 1224, 30)):
        assert psnr(client.decompress(data, box=box), whole.crop(box)) > 60
    small = client.decompress(data, max_side=153)
    assert psnr(small, whole.resize(small.size, Image.Resampling.LANCZOS)) > 30


def test_lossless_tiles_still_give_tokens(embedded, mixed):
    pixels, data = mixed
    assert psnr(embedded.detokenize(embedded.decompress_tokens(data)), pixels[..., :3]) > 22
    assert embedded.decompress_tokens(
        embedded.compress(np.zeros((64, 640)).astype("B"), 1)
    ).shape == (4, 40)


@pytest.mark.parametrize("quality", [1, 75])
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_flat_colour_is_exact_from_16_pixels_off_a_photograph(embedded, quality, mode):
    image = Image.new("RGB", (250, 203), (201, 13, 77))
    image.paste(Image.fromarray(photo(130, 110)), (53, 41))
    data = embedded.compress(image := image.convert(mode), quality)
    wrong = np.asarray(decoded := embedded.decompress(data)) != np.asarray(image)
    wrong[41 - 15 : 151 + 15, 53 - 15 : 183 + 15] = False
    assert types(data) == ["LEARNED"] and not wrong.any()
    assert embedded.decompress(data, box=(7, 9, 99, 99)) == decoded.crop((7, 9, 99, 99))


def test_grey_stored_as_rgb_stays_grey(embedded):
    image = Image.fromarray(photo()).convert("L").convert("RGB")
    decoded = embedded.decompress(embedded.compress(image, 30))
    assert decoded.mode == "RGB" and not np.ptp(decoded, axis=2).any()
    image.putpixel((5, 5), (255, 0, 0))
    assert not container.read(embedded.compress(image, 30)).parts


@given(st.binary(max_size=12), st.booleans())
def test_any_flat_part_is_drawn_or_refused(embedded, part, deflated):
    file = container.read(embedded.compress(photo(20, 9)))
    file.parts[FLAT] = deflate(part) if deflated else part
    if deflated and len(part) == 8:
        assert embedded.decompress(container.write(file)).size == (20, 9)
    else:
        with pytest.raises(bsq.DamagedFile):
            embedded.decompress(container.write(file))
