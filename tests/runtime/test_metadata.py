"""What travels beside the pixels is kept, or its loss is named."""

import io
import struct
import zlib

import imagecodecs
import pytest
from PIL import Image, IptcImagePlugin

import bsq
from bsq_runtime.media.reading import read_picture
from builders import IPTC, MOTION_XMP, chunk, heic, png, with_property
from support import file_of, photo

PHOTO = photo(48, 32)
RESOURCE = b"Photoshop 3.0\x008BIM\4\4\0\0" + len(IPTC).to_bytes(4) + IPTC
RICH = file_of(
    PHOTO,
    "JPEG",
    dpi=(300, 150),
    comment=b"a comment",
    extra=b"\xff\xed" + (len(RESOURCE) + 2).to_bytes(2) + RESOURCE,
)
VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(256))


def opened(data):
    (image := Image.open(io.BytesIO(data))).load()
    return image


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_dpi_goes_from_any_format_to_any(client, format):
    data = client.compress(file_of(PHOTO, format, dpi=(300, 150)), strip=True)
    assert client.decompress(data).info == {"dpi": (300, 150)}
    for out in ("png", "jpeg", "tiff", "bmp"):
        assert opened(client.decompress(data, format=out)).info["dpi"] == pytest.approx(
            (300, 150), abs=0.02
        )
    for out in ("webp", "avif"):
        exif = opened(client.decompress(data, format=out)).getexif()
        assert (exif[282], exif[283]) == (300, 150)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "WebP"])
def test_no_dpi_is_invented(embedded, format):
    (exif := Image.Exif())[271] = "maker"
    assert (
        "dpi" not in embedded.decompress(embedded.compress(file_of(PHOTO, format, exif=exif))).info
    )


def test_one_broken_exif_tag_does_not_hide_the_turn(embedded):
    entries = struct.pack(">HHIHH", 274, 3, 1, 6, 0) + struct.pack(">HHI4s", 282, 7, 1, b"")
    data = file_of(PHOTO, "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\2" + entries + bytes(4))
    assert opened(embedded.decompress(embedded.compress(data), format="png")).size == (32, 48)


def test_dpi_turns_with_the_picture():
    (exif := Image.Exif())[274] = 6
    assert read_picture(file_of(PHOTO, dpi=(300, 150), exif=exif)).parts["dpi"] == struct.pack(
        "<2f", 150, 300
    )


@pytest.mark.parametrize("out", ["jpeg", "png", "tiff"])
def test_iptc_and_comments_come_back(client, out):
    file = client.decompress(client.compress(RICH), format=out)
    assert read_picture(file).parts["iptc"] == IPTC and b"a comment" in file
    if out != "png":
        assert IptcImagePlugin.getiptcinfo(Image.open(io.BytesIO(file)))[2, 90] == b"Lisbon"


def test_iptc_that_a_tiff_calls_numbers():
    data = file_of(PHOTO, "TIFF", tiffinfo={33723: IPTC + bytes(2)})
    as_bytes, as_numbers = (struct.pack("<HHI", 33723, *how) for how in ((7, 20), (4, 5)))
    assert (
        as_bytes in data
        and read_picture(data.replace(as_bytes, as_numbers)).parts["iptc"][:18] == IPTC
    )


def test_png_text_comes_back(client):
    texts = {
        "Title": "café",
        "Prompt": "雪 " * 2000,
        "dpi": "words",
        "comment": "more",
        "Long": "x" * 3_000_000,
    }
    data = client.compress(
        png(
            PHOTO,
            *(
                chunk(b"iTXt", k.encode() + b"\0\1\0\0\0" + zlib.compress(v.encode()))
                for k, v in texts.items()
            ),
        )
    )
    assert client.decompress(data).info["Title"] == "café"
    assert opened(client.decompress(data, format="png")).text == texts
    with pytest.warns(bsq.LossWarning, match="text dropped: JPEG"):
        assert opened(client.decompress(data, format="jpeg")).info["comment"] == b"more"
    assert (
        client.decompress(client.compress(client.decompress(data))).info
        == client.decompress(data).info
    )


def test_what_an_output_cannot_hold_is_named(client):
    notes = client.run("decompress", client.compress(RICH), format="webp").notes
    assert notes == [f"{name} dropped: WEBP has no place for it" for name in ("iptc", "comment")]


def test_strip_drops_all_that_could_hold_a_place(client):
    hexed = f"\nexif\n{18:8}\n{Image.Exif().tobytes().hex()}\n".encode()
    texts = png(
        PHOTO,
        chunk(b"tEXt", b"Location\0Lisbon"),
        chunk(b"tEXt", b"Raw profile type exif\0" + hexed),
    )
    for source in (RICH, texts, opened(RICH), opened(texts)):
        assert client.decompress(client.compress(source, strip=True)).info.keys() <= {"dpi"}


def test_a_jpeg_xl_keeps_its_metadata():
    (exif := Image.Exif())[271] = "maker"
    data = bytes(imagecodecs.jpegxl_encode(PHOTO, lossless=True, usecontainer=True))
    bodies = (
        b"brob" + b"Exif" + bytes(imagecodecs.brotli_encode(bytes(4) + exif.tobytes()[6:])),
        b"xml <x/>",
    )
    parts = read_picture(data + b"".join((len(b) + 4).to_bytes(4) + b for b in bodies)).parts
    assert parts == {"exif": exif.tobytes(), "xmp": b"<x/>"}


GAIN_XMP = (
    b"<a xmlns:hdrgm='http://ns.adobe.com/hdr-gain-map/1.0/' hdrgm:Version='1.0' xmp:Rating=\"5\"/>"
)
LOSSES = {
    "a motion photo": (lambda: file_of(PHOTO, "JPEG", xmp=MOTION_XMP) + VIDEO, "video"),
    "an unannounced one": (lambda: file_of(PHOTO, "JPEG") + b"MotionPhoto_Data" + VIDEO, "video"),
    "one in HEIC": (
        lambda: heic(PHOTO) + struct.pack(">I4s", 8 + len(VIDEO), b"mpvd") + VIDEO,
        "video",
    ),
    "Ultra HDR": (
        lambda: file_of(PHOTO, "JPEG", xmp=GAIN_XMP) + file_of(PHOTO, "JPEG", xmp=GAIN_XMP),
        "gain map",
    ),
    "a gain map in AVIF": (
        lambda: with_property(
            file_of(PHOTO, "AVIF"), b"auxC", b"\0\0\0\0urn:com:apple:photo:2020:aux:hdrgainmap\0"
        ),
        "gain map",
    ),
    "a stereo pair": (
        lambda: file_of(PHOTO, "MPO", save_all=True, append_images=[Image.fromarray(PHOTO)]),
        "further",
    ),
    "16 bits": (lambda: png(PHOTO.astype("u2") * 257), "16-bit"),
    "10 bits": (
        lambda: bytes(imagecodecs.avif_encode(PHOTO.astype("u2") * 4, bitspersample=10)),
        "10-bit",
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_named_and_no_longer_announced(client, name):
    make, words = LOSSES[name]
    with pytest.warns(bsq.LossWarning, match=words) as caught:
        data = client.compress(make())
    xmp = client.decompress(data).info.get("xmp", b'xmp:Rating="5"')
    assert len(caught) == 1 and b'xmp:Rating="5"' in xmp
    assert not any(word in xmp for word in (b"MotionPhoto", b"Container", b"video", b"hdrgm"))
