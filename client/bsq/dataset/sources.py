"""Telling which kind of SRC an address holds."""

from pyarrow import fs

from bsq.dataset.folder import Folder
from bsq.dataset.parquet import Parquet
from bsq.dataset.samples import Source
from bsq.dataset.storage import Listing, Place
from bsq.dataset.tars import Tars
from bsq_runtime.errors import FileError, InvalidArgument
from bsq_runtime.media.reading import is_image_name
from bsq_runtime.media.video.containers import is_clip_name
from bsq_runtime.tars import is_tar_name


def open_source(place: Place, image_column: str | None, clips: bool | None = False) -> Source:
    """`clips` says whether a folder's clips are taken instead of its images. None: if they are all it has."""
    if not place.exists():
        raise FileError(f"{place.path}: no such file or folder")
    problems: dict[str, str] = {}
    if place.kind() == fs.FileType.File:
        folder, _, name = place.path.rpartition("/")
        root, files = Place(place.system, folder), {name: place.entry()}
    else:
        root, (files, problems) = place, place.tree()
    if clips is None:
        clips = any(map(is_clip_name, files)) and not any(map(_is_of_pictures, files))
    if clips and not any(is_clip_name(name) or name.lower().endswith(".gif") for name in files):
        raise InvalidArgument(f"{place.path} holds no clips, and the pack is for those")
    source = (
        Folder.open(root, files, True) if clips else _of_its_kind(place, root, files, image_column)
    )
    source.problems |= problems
    return source


def _is_of_pictures(name: str) -> bool:
    """A GIF among clips is one of them."""
    is_image = is_image_name(name) and not name.lower().endswith(".gif")
    return is_image or is_tar_name(name) or name.lower().endswith(".parquet")


def _of_its_kind(place: Place, root: Place, files: Listing, image_column: str | None) -> Source:
    tars = {name: entry for name, entry in files.items() if is_tar_name(name)}
    tables = {name: entry for name, entry in files.items() if name.lower().endswith(".parquet")}
    for name in tars:  # img2dataset puts a table of metadata beside each
        tables.pop(name.removesuffix(".gz").removesuffix(".tar") + ".parquet", None)
    kinds = {"images": any(map(is_image_name, files)), "tar shards": tars, "Parquet files": tables}
    if len(found := [name for name, there in kinds.items() if there]) != 1:
        held = " and ".join(found) or "none of them"
        raise InvalidArgument(
            f"{place.path} must hold either images, tar shards or Parquet files, and holds {held}"
        )
    if tars:
        return Tars.open(root, tars)
    if tables:
        return Parquet.open(root, tables, image_column)
    return Folder.open(root, files)
