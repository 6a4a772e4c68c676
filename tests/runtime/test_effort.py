"""`effort`, and the corrections of the top settings."""

import numpy as np
import pytest

import bsq
from support import photo, psnr

SMALL = photo(140, 100)
pytestmark = pytest.mark.xdist_group("drafts")


@pytest.fixture(scope="module")
def embedded(drafts):
    return bsq.Client(model=drafts / "next", threads=1, device="cpu")


@pytest.fixture(scope="module")
def remote(drafts_server):
    with bsq.Client(drafts_server.address, model="next") as client:
        yield client


def measure(client, image, **options):
    data = client.compress(image, **options)
    return len(data), psnr(client.decompress(data), image)


def test_more_effort_gives_fewer_bytes_and_no_more_error(embedded):
    sizes, fidelity = np.array([measure(embedded, SMALL, effort=n) for n in (1, 2, 3, 5)]).T
    assert (np.diff(sizes) <= 0).all() and sizes[-1] < 0.97 * sizes[0]
    assert fidelity.min() == fidelity[0]


def test_the_server_spends_effort_too(embedded, remote):
    assert len(remote.compress(SMALL, effort=3)) < len(embedded.compress(SMALL))


def test_targets_hold_with_effort(embedded):
    quick, slow = (measure(embedded, SMALL, size=1500, effort=n) for n in (1, 2))
    assert 1425 < slow[0] <= 1500 and slow[1] > quick[1]
    quick, slow = (measure(embedded, SMALL, psnr=33, effort=n) for n in (1, 3))
    assert slow[0] < quick[0] and slow[1] >= 33


@pytest.mark.parametrize("quality", [50, 100])
def test_effort_on_tiles_with_alpha(embedded, quality):
    """The second tile is one token wide, and so has fewer passes."""
    colours = photo(1030, 24)
    image = np.dstack([colours, 255 * (colours[..., 0] > 40).astype(np.uint8)])
    quick, slow = (
        embedded.run("compress", image, quality=quality, effort=n, measure=True) for n in (1, 3)
    )
    assert len(slow.value) < len(quick.value) and slow.psnr > quick.psnr - 0.02
    assert np.array_equal(np.asarray(embedded.decompress(slow.value))[..., 3], image[..., 3])


@pytest.mark.parametrize(
    "options", [{"model": "c4be8645"}, {"model": "tokens"}, {"model": "scales"}]
)
def test_a_pack_without_gradients_has_only_the_first_effort(embedded, options):
    assert embedded.compress(SMALL, effort=1, **options) == embedded.compress(SMALL, **options)
    with pytest.raises(bsq.InvalidArgument, match="only effort 1"):
        embedded.compress(SMALL, effort=2, **options)


@pytest.mark.parametrize("quality", [75, 100])
@pytest.mark.parametrize("image", [photo(100, 90), photo(100, 90)[..., 1]], ids=["RGB", "L"])
def test_fifty_saves_lose_under_two_decibels(embedded, image, quality):
    first = latest = embedded.decompress(embedded.compress(image, quality))
    for _ in range(49):
        before, latest = latest, embedded.decompress(embedded.compress(latest, quality))
        if latest == before:
            break
    assert psnr(latest, image) > psnr(first, image) - 2
