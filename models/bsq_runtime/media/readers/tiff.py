"""TIFF, whose pages may be previews, and whose metadata is among its own tags."""

import warnings
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin, TiffTags
from PIL.ExifTags import Base

from bsq_runtime.errors import BadImage
from bsq_runtime.media.readers.base import ZERO_TAIL, PagedReader, ends_in_zeros

_KEPT = (269, 270, 271, 272, 282, 283, 285, 296, 305, 306, 315, 33432)  # not about layout
_WITH_AN_END = (5, 7, 8, 32946)  # LZW, JPEG and deflate close each strip with a code
_PHOTOSHOP, _IPTC_RESOURCE = 34377, 0x404

# Pillow warns of oddities in metadata that it then skips, as viewers do.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class Tiff(PagedReader):
    def _open(self) -> Any:
        return TiffImagePlugin.TiffImageFile(self.file)

    def frames(self) -> list[int]:
        if pages := [page for page in super().frames() if not self._is_preview(page)]:
            return pages
        raise BadImage(
            "the file holds only previews that bsq can read: develop a camera raw file first"
        )

    def _is_preview(self, page: int) -> bool:
        self.image.seek(page)
        return bool(self.image.tag_v2.get(Base.NewSubfileType, 0) & 1)

    def load(self) -> Image.Image:
        tags = self.image.tag_v2
        if Base.IPTCNAA in tags:
            tags.tagtype[Base.IPTCNAA] = TiffTags.UNDEFINED  # most writers call it numbers
        if tags.get(Base.Compression) in _WITH_AN_END:
            starts = tags.get(Base.StripOffsets) or tags.get(Base.TileOffsets, ())
            sizes = tags.get(Base.StripByteCounts) or tags.get(Base.TileByteCounts, ())
            start, size = max(zip(starts, sizes, strict=False), default=(0, 0))
            self.file.seek(start + max(0, size - len(ZERO_TAIL)))
            if self.file.read(min(size, len(ZERO_TAIL))) == ZERO_TAIL:
                raise ends_in_zeros()
        self.facts.depth = max(tags.get(Base.BitsPerSample, (1,)))
        self.facts.upright = Base.Orientation in tags
        if Base.SubIFDs in tags or Base.DNGVersion in tags:
            self.facts.lost.append("sub-images dropped")
        image = super().load()
        image.info = info_of(image)
        return image


def info_of(image: Any) -> dict[Any, Any]:
    """A loaded page's `info`, with what other formats keep there."""
    info, tags, exif = dict(image.info), image.getexif(), Image.Exif()
    exif.update({tag: tags[tag] for tag in _KEPT if tag in tags})
    for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        if entries := tags.get_ifd(directory):
            exif[directory] = {t: v for t, v in entries.items() if t != ExifTags.IFD.Interop}
    if exif:
        info.setdefault("exif", exif.tobytes())
    if Base.XResolution not in tags:
        info.pop("dpi", None)
    if Base.IPTCNAA in image.tag_v2:
        info["iptc"] = image.tag_v2[Base.IPTCNAA]
    elif _PHOTOSHOP in tags:
        info["photoshop"] = image.get_photoshop_blocks()
        info["iptc"] = info["photoshop"].get(_IPTC_RESOURCE, {}).get("data", b"")
    return info
