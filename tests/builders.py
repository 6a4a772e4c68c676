"""Files as other programs make them, and what a viewer shows of one. None of it uses bsq's own colour code."""

import io
import struct
import tarfile
import zlib

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image, ImageCms

from bsq_runtime.media.writing import image_file
from support import file_of

IPTC = b"\x1c\x02\x00\x00\x02\x00\x04\x1c\x02\x5a\x00\x06Lisbon"
MOTION_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description xmp:Rating="5"'
    b' xmlns:Cam="http://ns.google.com/photos/1.0/camera/" Cam:MotionPhoto="1"'
    b' xmlns:Container="http://ns.google.com/photos/1.0/container/">'
    b'<Container:Directory><Container:Item Item:Mime="video/mp4"/></Container:Directory>'
    b"</rdf:Description></x:xmpmeta>"
)
# From linear sRGB, by H.273's number of the primaries: BT.2087's matrix, and Display P3's.
GAMUTS = {
    1: np.eye(3),
    9: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]),
    12: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}


def linear(pixels):
    signal = np.asarray(pixels) / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def signal_of(light, transfer):
    """From light in which 1 is white, at 203 nits."""
    if transfer == 16:
        power = (light * 203 / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if transfer == 18:
        shown = light * 203 / 1000
        scene = shown * np.maximum(shown @ [0.2627, 0.678, 0.0593], 1e-9)[..., None] ** (-1 / 6)
        upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper).clip(0, 1)
    if transfer == 13:
        return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return light ** {4: 1 / 2.2, 8: 1}[transfer]


def samples_of(signal, depth):
    return np.rint(signal * (2**depth - 1)).astype(np.uint8 if depth == 8 else np.uint16)


def chunk(name, body):
    return struct.pack(">I4s", len(body), name) + body + zlib.crc32(name + body).to_bytes(4)


def png(samples, *chunks, late=False):
    data = bytes(imagecodecs.png_encode(np.ascontiguousarray(samples)))
    at = len(data) - 12 if late else 33
    return data[:at] + b"".join(chunks) + data[at:]


def heic(image, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=95, **options)
    return file.getvalue()


def with_nclx(data, primaries, transfer):
    at = data.index(b"colrnclx") + 8
    return data[:at] + struct.pack(">HH", primaries, transfer) + data[at + 4 :]


def signalled(container, signal, primaries, transfer, depth):
    """A file that says by code points what its samples mean."""
    if container == "PNG":
        return png(
            samples_of(signal, 16 if depth > 8 else 8),
            chunk(b"cICP", bytes([primaries, transfer, 0, 1])),
        )
    if container == "AVIF":
        data = imagecodecs.avif_encode(
            samples_of(signal, depth), 100, speed=10, bitspersample=depth
        )
        return with_nclx(bytes(data), primaries, transfer)
    samples = samples_of(signal, 16 if depth > 8 else 8)
    heif = pillow_heif.from_bytes(
        "RGB;16" if depth > 8 else "RGB", samples.shape[1::-1], samples.tobytes()
    )
    codes = {
        "color_primaries": primaries,
        "transfer_characteristics": transfer,
        "matrix_coefficients": 6,
    }
    heif.save(
        file := io.BytesIO(),
        quality=-1,
        chroma=444,
        save_nclx_profile=True,
        full_range_flag=1,
        **codes,
    )
    return file.getvalue()


def with_property(avif, name, body):
    """On the first item, of a file that Pillow wrote with no alpha or metadata."""
    data, box = bytearray(avif), struct.pack(">I4s", 8 + len(body), name) + body

    def grow(at, more):
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + more).to_bytes(4)

    links, count, at = data.index(b"ipma") - 4, 1, data.index(b"ipco") + 4
    while at < links:
        at, count = at + int.from_bytes(data[at : at + 4]), count + 1
    for parent, more in (
        (b"meta", len(box) + 1),
        (b"iprp", len(box) + 1),
        (b"ipco", len(box)),
        (b"ipma", 1),
    ):
        grow(data.index(parent) - 4, more)
    grow(data.index(b"iloc") + 18, len(box) + 1)
    data[links + 18] += 1
    data.insert(links + 19 + 4, 0x80 | count)  # after the four that describe it, before any turn
    return bytes(data[:links] + box + data[links:])


def grey_profile(gamma):
    return bytes(imagecodecs.cms_profile("gray", gamma=gamma))


def tar_of(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def written(image, format):
    return image_file(image, format)[0]


def viewed(image):
    """As a colour-managed viewer shows a PIL image or a file. A profile of the wrong kind is ignored."""
    image = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image
    plain, profile = image.convert(image.mode.removesuffix("A")), image.info.get("icc_profile")
    if profile and profile[16:20] == {"L": b"GRAY", "RGB": b"RGB "}[plain.mode]:
        return ImageCms.profileToProfile(
            plain, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    if "gamma" in image.info:
        light = (np.asarray(plain.convert("RGB")) / 255) ** (1 / image.info["gamma"])
        return Image.fromarray(samples_of(signal_of(light, 13), 8))
    return plain.convert("RGB")


EVERY_FORMAT = {
    "JPEG": lambda pixels: file_of(pixels, "JPEG", quality=95, comment=b"words", xmp=MOTION_XMP),
    "progressive JPEG": lambda pixels: file_of(pixels, "JPEG", quality=95, progressive=True),
    "PNG": lambda pixels: png(pixels, chunk(b"zTXt", b"Title\0\0" + zlib.compress(b"words"))),
    "WebP": lambda pixels: file_of(pixels, "WebP", quality=95),
    "lossless WebP": lambda pixels: file_of(pixels, "WebP", lossless=True),
    "WebP with EXIF": lambda pixels: file_of(
        pixels, "WebP", quality=95, exif=Image.Exif().tobytes()
    ),
    "AVIF": lambda pixels: file_of(pixels, "AVIF", quality=95, speed=10),
    "AVIF with alpha": lambda pixels: file_of(
        np.dstack([pixels, pixels[..., 0]]), "AVIF", speed=10
    ),
    "HEIC": heic,
    "JPEG XL": lambda pixels: bytes(
        imagecodecs.jpegxl_encode(pixels, distance=1, usecontainer=True)
    ),
    "lossless JPEG XL": lambda pixels: bytes(imagecodecs.jpegxl_encode(pixels, lossless=True)),
    "JPEG 2000": lambda pixels: file_of(pixels, "JPEG2000"),
    "GIF": lambda pixels: file_of(pixels, "GIF"),
    "LZW TIFF": lambda pixels: file_of(pixels, "TIFF", compression="tiff_lzw"),
    "TIFF": lambda pixels: file_of(pixels, "TIFF"),
    "BMP": lambda pixels: file_of(pixels, "BMP"),
    "PPM": lambda pixels: file_of(pixels, "PPM"),
}
