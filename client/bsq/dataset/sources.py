"""Telling which kind of SRC an address holds."""

from pyarrow import fs

from bsq.dataset.folder import Folder
from bsq.dataset.parquet import Parquet
from bsq.dataset.samples import Listing
from bsq.dataset.storage import Place
from bsq.dataset.tars import Tars
from bsq_runtime.errors import FileError, InvalidArgument
from bsq_runtime.media.reading import is_image_name

Source = Folder | Tars | Parquet


def open_source(place: Place, image_column: str | None) -> tuple[Source, Listing]:
    """The source, which each worker gets, and the files to pass to its `units`, which they do not."""
    if not place.exists():
        raise FileError(f"{place.path}: no such file or folder")
    if place.kind() == fs.FileType.File:
        folder, _, name = place.path.rpartition("/")
        root, files = Place(place.system, folder), {name: 0}
    else:
        root, listed = place, place.files(recursive=True)
        files = {name: size for name, size in listed.items() if "/." not in f"/{name}"}

    def ending(*suffixes: str) -> Listing:
        return {name: size for name, size in files.items() if name.lower().endswith(suffixes)}

    tars, tables = ending(".tar", ".tar.gz", ".tgz"), ending(".parquet")
    for name in tars:  # img2dataset puts a table of metadata beside each
        tables.pop(name.removesuffix(".tar") + ".parquet", None)
    kinds = {"images": any(map(is_image_name, files)), "tar shards": tars, "Parquet files": tables}
    if len(found := [name for name, there in kinds.items() if there]) != 1:
        held = " and ".join(found) or "none of them"
        raise InvalidArgument(
            f"{place.path} must hold either images, tar shards or Parquet files, and holds {held}"
        )
    if tars:
        return Tars.open(root, tars), tars
    if tables:
        return Parquet.open(root, tables, image_column), tables
    return Folder.open(root, files), files
