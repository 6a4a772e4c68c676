import io
import struct

import imagecodecs
import numpy as np
import png
import pytest
from PIL import Image, ImageCms, ImageOps

import bsq
from bsq_runtime.media.reading import read_picture
from builders import heic, written
from support import file_of, photo, psnr, shared

PHOTO = Image.fromarray(photo(96, 64))


def read(data, **options):
    return read_picture(data, **options).whole()


def exif_with(orientation):
    exif = Image.Exif()
    exif[274], exif[271] = orientation, "maker"
    exif[0x8825] = {1: "N"}
    return exif


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


def cmyk_profile():
    """A printer whose black ink alone sets the lightness, in the least that ICC allows."""
    corners = bytes(value for corner in range(16) for value in (255 * (1 - corner % 2), 128, 128))
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    lut = (
        b"mft1"
        + bytes(4)
        + bytes([4, 3, 2, 0])
        + identity
        + bytes(range(256)) * 4
        + corners
        + bytes(range(256)) * 3
    )
    header = struct.pack(
        ">I4xI4s4s4s12x4s", 144 + len(lut), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(lut)) + lut


FILES = {
    "progressive JPEG": lambda: file_of(PHOTO, "JPEG", quality=95, progressive=True),
    "CMYK JPEG": lambda: file_of(PHOTO.convert("CMYK"), "JPEG", quality=95),
    "MPO": lambda: file_of(
        PHOTO, "MPO", quality=95, save_all=True, append_images=[PHOTO.rotate(90)]
    ),
    "JPEG with broken EXIF": lambda: file_of(PHOTO, "JPEG", quality=95, exif=b"Exif\0\0nonsense"),
    "PNG with broken EXIF": lambda: file_of(PHOTO, exif=b"Exif\0\0II*\0\xff\xff\xff"),
    "PNG with a broken profile": lambda: file_of(PHOTO, icc_profile=b"nonsense"),
    "palette PNG": lambda: file_of(PHOTO.quantize()),
    "LZW TIFF": lambda: file_of(PHOTO, "TIFF", compression="tiff_lzw"),
    "JPEG TIFF": lambda: file_of(PHOTO, "TIFF", compression="jpeg", quality=95),
    "Lab TIFF": lambda: file_of(PHOTO.convert("LAB"), "TIFF"),
    "HEIC": lambda: heic(PHOTO),
    "JPEG XL": lambda: bytes(imagecodecs.jpegxl_encode(np.asarray(PHOTO), distance=1)),
    "JPEG XL of a JPEG": lambda: bytes(
        imagecodecs.jpegxl_encode_jpeg(file_of(PHOTO, "JPEG", quality=95))
    ),
    "JPEG 2000": lambda: file_of(PHOTO, "JPEG2000"),
    "bare JPEG 2000": lambda: file_of(PHOTO, "JPEG2000", no_jp2=True),
    "16-bit PPM": lambda: (
        b"P6 96 64 65535\n" + (np.asarray(PHOTO).astype(int) * 257).astype(">u2").tobytes()
    ),
} | {
    name: lambda name=name: file_of(PHOTO, name, quality=95)
    for name in ("WebP", "AVIF", "BMP", "GIF", "PPM")
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_goes_in_and_comes_out(client, name):
    data = FILES[name]()
    assert (
        psnr(
            Image.open(io.BytesIO(written(client.decompress(client.compress(data, 90)), "png"))),
            PHOTO,
        )
        > 30
    )
    assert psnr(client.detokenize(client.tokenize(data, 36)), PHOTO) > 24


@pytest.mark.parametrize("format", ["EPS", "PDF", "ICO", "TGA", "PCX"])
def test_other_formats_are_not_opened(format):
    with pytest.raises(bsq.BadImage, match="not a JPEG"):
        read(file_of(PHOTO, format))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WebP", "AVIF", "TIFF", "HEIC"])
def test_orientation_is_applied_exactly_once(embedded, format, orientation):
    marked = PHOTO.copy()
    marked.info["exif"] = exif = exif_with(orientation).tobytes()
    data = heic(PHOTO, exif=exif) if format == "HEIC" else file_of(PHOTO, format, exif=exif)
    decoded = embedded.decompress(embedded.compress(data, 90))
    for out in ("png", "jpeg", "tiff"):
        again = Image.open(io.BytesIO(written(decoded, out)))
        assert psnr(ImageOps.exif_transpose(again), ImageOps.exif_transpose(marked)) > 28
        assert again.getexif()[271] == "maker"
    assert decoded.getexif().get_ifd(0x8825) == {1: "N"}


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_region_of_a_turned_picture(orientation):
    data, box = file_of(PHOTO, exif=exif_with(orientation)), (3, 10, 40, 25)
    assert (
        read_picture(data).region(box).tobytes()
        == ImageOps.exif_transpose(Image.open(io.BytesIO(data))).crop(box).tobytes()
    )


def test_a_pil_image_is_read_like_its_file_and_left_unchanged(client):
    data = file_of(PHOTO, "JPEG", exif=exif_with(6), xmp=b'<a tiff:Orientation="6"/>')
    image = Image.open(io.BytesIO(data))
    assert client.compress(image) == client.compress(data) == client.compress(image)
    assert client.decompress(client.compress(image)).info["xmp"] == b'<a tiff:Orientation="1"/>'
    assert client.tokenize(ImageOps.exif_transpose(image)) == client.tokenize(data)


def test_parts_are_kept_and_strip_drops_the_private_ones(client):
    parts = {
        "icc_profile": swapped_profile(),
        "exif": exif_with(1).tobytes(),
        "xmp": b"<x:xmpmeta/>",
    }
    data = file_of(PHOTO, "JPEG", **parts)
    decoded = client.decompress(client.compress(data))
    assert decoded.info == parts
    assert client.decompress(client.compress(data, strip=True)).info.keys() == {"icc_profile"}
    for format in ("png", "jpeg", "webp", "avif", "tiff"):
        kept = read_picture(written(decoded, format)).parts
        assert (
            kept["icc_profile"] == parts["icc_profile"]
            and kept["xmp"] == parts["xmp"]
            and b"maker" in kept["exif"]
        )


def test_the_exif_thumbnail_is_dropped(embedded):
    thumbnail = file_of(PHOTO, "JPEG")
    first = struct.pack("<HHHI4sI", 1, 271, 2, 4, b"abc\0", 26)
    second = struct.pack(
        "<H" + "HHII" * 2 + "I", 2, 0x201, 4, 1, 56, 0x202, 4, 1, len(thumbnail), 0
    )
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail
    decoded = embedded.decompress(embedded.compress(file_of(PHOTO, "JPEG", exif=exif)))
    assert decoded.getexif()[271] == "abc" and len(decoded.info["exif"]) < 70


def test_tokens_and_formats_without_a_profile_see_srgb(embedded):
    data = file_of(np.asarray(PHOTO)[..., ::-1].copy(), icc_profile=swapped_profile())
    assert psnr(embedded.detokenize(embedded.tokenize(data, 36)), PHOTO) > 24
    assert psnr(read(written(embedded.decompress(embedded.compress(data)), "bmp")), PHOTO) > 28


def test_cmyk_goes_through_its_profile():
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    picture = read_picture(file_of(cyan, "TIFF", icc_profile=cmyk_profile()))
    assert np.asarray(picture.whole()).min() > 250 and "icc_profile" not in picture.parts
    assert read(file_of(cyan, "TIFF")).getpixel((0, 0)) == (0, 255, 255)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_and_stays_grey(client, format):
    grey = np.asarray(PHOTO.convert("L"))
    data = file_of(grey.astype(np.uint16) * 257, format)
    result = client.run("compress", data)
    assert result.notes == ["16-bit scaled to 8"] and result.value == client.compress(grey)
    assert client.decompress(result.value).mode == "L"


def test_a_deep_scan_in_which_zero_is_white():
    data = file_of(np.zeros((4, 4), np.uint16), "TIFF")
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    assert read(data.replace(black_is_zero, black_is_zero[:-2] + bytes(2))).getextrema() == (
        255,
        255,
    )


def test_samples_without_a_range_are_refused():
    with pytest.raises(bsq.BadImage, match="floating-point"):
        read(file_of(PHOTO.convert("F"), "TIFF"))


@pytest.mark.parametrize("size", [(96, 64), (1100, 40)])
def test_alpha_is_exact_and_hidden_colour_is_gone(client, size):
    rgb, rng = photo(*size), np.random.default_rng(0)
    alpha = rng.integers(256, size=rgb.shape[:2], dtype=np.uint8)
    alpha[5:30, 11:-9] = 0
    other = np.where(alpha[..., None] == 0, rng.integers(256, size=rgb.shape, dtype=np.uint8), rgb)
    data = client.compress(np.dstack([rgb, alpha]))
    assert data == client.compress(np.dstack([other, alpha]))
    decoded = np.asarray(client.decompress(data))
    assert np.array_equal(decoded[..., 3], alpha) and not decoded[alpha == 0].any()
    assert psnr(decoded[alpha > 0, :3], rgb[alpha > 0]) > 29
    with pytest.raises(bsq.InvalidArgument, match="JPEG cannot hold alpha"):
        client.run("decompress", data, format="jpeg")


def test_tokens_see_transparency_over_white(client):
    assert client.tokenize(Image.new("RGBA", (16, 16), (9, 9, 9, 0))) == client.tokenize(
        Image.new("RGB", (16, 16), "white")
    )


@pytest.mark.parametrize("format", ["GIF", "PNG", "WebP", "TIFF", "AVIF"])
def test_several_frames_need_a_choice(client, format):
    data = file_of(
        PHOTO, format, save_all=True, append_images=[ImageOps.flip(PHOTO), ImageOps.mirror(PHOTO)]
    )
    with pytest.raises(bsq.BadImage, match="3 frames"):
        client.compress(data)
    assert (
        psnr(client.decompress(client.compress(data, frame=1)).convert("RGB"), ImageOps.flip(PHOTO))
        > 26
    )
    with pytest.raises(bsq.InvalidArgument, match="no frame 3"):
        client.tokenize(data, frame=3)


@pytest.mark.parametrize(
    ("array", "named"),
    [
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((8, 8, 3), int), "int64"),
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((0, 8, 3), np.uint8), "8x0"),
        ([[1]], "list"),
    ],
)
def test_wrong_arrays_are_refused_by_name(client, array, named):
    with pytest.raises(bsq.InvalidArgument, match=named):
        client.compress(array)


def png_as_another_decoder_sees_it(path):
    width, height, rows, facts = png.Reader(bytes=path.read_bytes()).read()
    samples = np.array(list(rows), int).reshape(height, width, -1)
    if "palette" in facts and facts["planes"] == 1 and not facts["greyscale"]:
        return np.array([(*colour, 255)[:4] for colour in facts["palette"]])[samples[..., 0]], False
    scaled, colours = samples * 255 / (2 ** facts["bitdepth"] - 1), 1 if facts["greyscale"] else 3
    alpha = (
        scaled[..., -1]
        if facts["alpha"]
        else 255 * (samples != facts.get("transparent", -1)).any(-1)
    )
    return np.dstack([np.broadcast_to(scaled[..., :colours], (height, width, 3)), alpha]), facts[
        "greyscale"
    ]


def test_pngsuite(embedded):
    paths = sorted(shared("pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path in paths:
        expected, grey = png_as_another_decoder_sees_it(path)
        seen, decoded = read(path.read_bytes()), embedded.decompress(embedded.compress(path, 100))
        assert np.abs(np.asarray(seen.convert("RGBA")) - expected).max() <= 1, path.name
        assert decoded.mode == seen.mode and decoded.mode.startswith("L") == grey, path.name
        assert np.array_equal(
            np.asarray(decoded.convert("RGBA"))[..., 3], np.asarray(seen.convert("RGBA"))[..., 3]
        )
        assert Image.open(io.BytesIO(written(decoded, "png"))).info.get("gamma") == Image.open(
            path
        ).info.get("gamma")


def test_the_eight_orientations_of_a_real_photo(embedded):
    paths = sorted(shared("orientation").glob("*.jpg"))
    upright = [ImageOps.exif_transpose(Image.open(path)) for path in paths]
    assert [read(path.read_bytes()).tobytes() for path in paths] == [u.tobytes() for u in upright]
    decoded = ImageOps.exif_transpose(embedded.decompress(embedded.compress(paths[-1])))
    assert psnr(decoded, upright[-1]) > 30
