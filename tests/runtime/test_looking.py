"""Part of a picture, and a small one."""

import io

import numpy as np
import pytest
from PIL import Image

from bsq_runtime.entropy import prior
from support import photo, psnr

pytestmark = pytest.mark.xdist_group("looking")
SIZE = (2100, 1100)


@pytest.fixture(
    scope="module", params=[{"quality": 30}, {"bits_per_token": 18}], ids=["codec", "tokens"]
)
def stored(request, embedded):
    data = embedded.compress(np.dstack([photo(*SIZE), photo(*SIZE)[..., 0]]), **request.param)
    return data, embedded.decompress(data)


@pytest.mark.parametrize(
    "box",
    [
        (1023, 1023, 1025, 1025),
        (959, 1090, 975, 1100),
        (1024, 1024, 2047, 1090),
        (2047, 0, 2100, 1),
        (0, 960, 1, 1024),
    ],
    ids=str,
)
def test_a_box_has_the_pixels_of_the_whole(embedded, stored, box):
    assert embedded.decompress(stored[0], box=box) == stored[1].crop(box)


def test_a_box_decodes_only_its_tiles(embedded, remote, stored, monkeypatch):
    tiles, decode, box = [], prior.decode_tile, (1200, 100, 1712, 612)
    monkeypatch.setattr(prior, "decode_tile", lambda *all: tiles.append(1) or decode(*all))
    assert embedded.decompress(stored[0], box=box) == remote.decompress(stored[0], box=box)
    assert len(tiles) == 1


def test_a_thumbnail_is_the_picture_shrunk_and_never_holds_it_whole(
    embedded, remote, stored, monkeypatch
):
    sizes, new = [], Image.new
    expected = stored[1].resize((64, 34), Image.Resampling.LANCZOS)
    monkeypatch.setattr(
        Image, "new", lambda mode, size, *rest: sizes.append(size) or new(mode, size, *rest)
    )
    small = embedded.decompress(stored[0], max_side=64)
    assert (
        psnr(small.convert("RGBa"), expected.convert("RGBa")) > 38 and max(map(max, sizes)) < 1200
    )
    assert remote.decompress(stored[0], max_side=64) == small


def test_a_thumbnail_of_a_box_and_of_a_small_picture(client):
    data = client.compress(photo())
    assert client.decompress(data, max_side=500) == client.decompress(data)
    part = client.decompress(data).crop((13, 7, 113, 57)).resize((50, 25), Image.Resampling.LANCZOS)
    assert psnr(client.decompress(data, box=(13, 7, 113, 57), max_side=50), part) > 38


@pytest.mark.parametrize("format", ["jpeg", "webp", "avif"])
def test_the_quality_of_an_output(client, format):
    data = client.compress(photo())
    low, high = (client.decompress(data, format=format, quality=q) for q in (20, 80))
    assert len(low) < 0.7 * len(high) and psnr(Image.open(io.BytesIO(low)), photo()) > 22
