import io

import pytest
from PIL import Image

import bsq.pillow
from support import photo, resealed


def test_save_and_open(embedded, tmp_path):
    image = Image.fromarray(photo()).convert("RGBA")
    image.save(tmp_path / "a.bsq", quality=60, xmp=b"<x/>")
    with Image.open(tmp_path / "a.bsq") as opened:
        assert (opened.format, opened.size, opened.mode) == ("BSQ", image.size, "RGBA")
        assert opened.tobytes() == embedded.decompress(embedded.compress(image, 60)).tobytes()
        assert opened.info["xmp"] == b"<x/>" and "xmp" not in image.info


def test_a_palette_image_keeps_its_colours(embedded):
    image = Image.fromarray(photo()).quantize()
    image.save(file := io.BytesIO(), "BSQ")
    assert file.getvalue() == embedded.compress(image)


def test_opening_reads_the_header_alone(embedded):
    image = Image.open(io.BytesIO(embedded.compress(photo())[:16]))
    assert image.size == (160, 120)
    with pytest.raises(OSError, match="cut short") as caught:
        image.load()
    assert isinstance(caught.value, bsq.Error)


def test_verify_decodes_to_the_end(embedded):
    data = embedded.compress(photo())
    Image.open(io.BytesIO(data)).verify()
    for damaged in (data[:-1], resealed(data[:40] + b"??" + data[42:])):
        with pytest.raises(OSError, match="damaged"):
            Image.open(io.BytesIO(damaged)).verify()
