"""XMP, edited as text so that all else in it stays byte for byte."""

import re

from bsq_runtime.media import losses

_ORIENTATION = re.compile(rb"""(tiff:Orientation\s{0,99}(?:=\s{0,99}["']|>\s{0,99}))([1-8])""")
_NAMESPACE = re.compile(
    rb"""xmlns:([\w.-]{1,40})\s{0,99}=\s{0,99}["']http://ns\.([^"']{1,99})["']"""
)
# By namespace, the properties that announce something beside the main picture.
_GONE = {
    b"google.com/photos/1.0/camera/": rb"(?:MotionPhoto|MicroVideo)\w*",
    b"google.com/photos/1.0/container/": rb"\w+",
    b"google.com/photos/1.0/depthmap/": rb"\w+",
    b"google.com/photos/1.0/image/": rb"\w+",
    b"google.com/photos/dd/1.0/device/": rb"\w+",
    b"adobe.com/hdr-gain-map/1.0/": rb"\w+",
    b"apple.com/HDRGainMap/1.0/": rb"\w+",
    b"adobe.com/xmp/note/": rb"HasExtendedXMP",
}
_USUAL = (
    rb"x[ma]p:Thumbnails|G?Camera:(?:MotionPhoto|MicroVideo)\w*|hdrgm:\w+|G?Container:Directory"
)


def orientation(xmp: bytes) -> int | None:
    return int(found[2]) if (found := _ORIENTATION.search(xmp)) else None


def announced(xmp: bytes) -> list[str]:
    signs = {
        losses.VIDEO: rb"""(?:MotionPhoto|MicroVideo)\s{0,9}(?:=\s{0,9}["']|>\s{0,9})1""",
        losses.GAIN_MAP: rb"hdrgm:Version|HDRGainMap:HDRGainMapVersion",
        losses.DEPTH_MAP: rb"GDepth:Data",
    }
    return [loss for loss, sign in signs.items() if re.search(sign, xmp)]


def of_the_picture_alone(xmp: bytes) -> bytes:
    """Upright, without thumbnails, and silent about what is not kept."""
    prefixes = {space: prefix for prefix, space in _NAMESPACE.findall(xmp) if space in _GONE}
    names = b"|".join(
        [_USUAL, *(re.escape(p) + b":" + _GONE[space] for space, p in prefixes.items())]
    )
    start = re.compile(rb"""\s(?:%s)\s{0,99}=\s{0,99}(["'])|<(%s)(?=[\s/>])""" % (names, names))
    kept, at = [], 0
    while (found := start.search(xmp, at)) and (end := _end_of(xmp, found)):
        kept.append(xmp[at : found.start()])
        at = end
    xmp = b"".join([*kept, xmp[at:]])
    for prefix in (prefix for prefix in prefixes.values() if prefix + b":" not in xmp):
        xmp = re.sub(
            rb"""\sxmlns:%s\s{0,99}=\s{0,99}["'][^"']{0,120}["']""" % re.escape(prefix), b"", xmp
        )
    return _ORIENTATION.sub(rb"\g<1>1", xmp)


def _end_of(xmp: bytes, found: re.Match[bytes]) -> int:
    """Of an attribute or an element. 0 if it has none."""
    if quote := found[1]:
        return xmp.find(quote, found.end()) + 1
    head = xmp.find(b">", found.end()) + 1
    if not head or xmp[head - 2 : head] == b"/>":
        return head
    closing = xmp.find(b"</" + found[2], head)
    return 0 if closing < 0 else xmp.find(b">", closing) + 1
