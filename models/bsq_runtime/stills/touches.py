"""What a viewer would notice at once, and the networks get only nearly right: that a picture is
grey, and areas of one flat colour. Each is a part of the file, and is applied after the decoder.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import damaged, deflate, inflate
from bsq_runtime.media.picture import Box
from bsq_runtime.networks.tiling import filled

CELL = 16  # pixels along the side of a cell that may be flat
CELLS_A_CORNER = 8  # a colour whose areas are more ragged is not worth its bytes


def is_grey(pixels: Array) -> bool:
    return all((part[..., :2] == part[..., 2:]).all() for part in (pixels[::16, ::16], pixels))


def grid_of(size: tuple[int, int]) -> tuple[int, int]:
    return -(-size[1] // CELL), -(-size[0] // CELL)


def cells_of(box: Box) -> tuple[slice, slice]:
    rows, columns = grid_of(box[2:])
    return slice(box[1] // CELL, rows), slice(box[0] // CELL, columns)


def flat_cells(pixels: Array) -> Array:
    """For each cell of RGB pixels: its RGBA as a little-endian number if it is flat, or else 0."""
    pixels = filled(pixels, CELL)
    cells = pixels.reshape(len(pixels) // CELL, CELL, -1, CELL, 3).swapaxes(1, 2)
    first = cells[:, :, 0, 0]
    flat = (first == cells[:, :, -1, -1]).all(-1)
    flat[flat] = (cells[flat] == first[flat][:, None, None]).all((1, 2, 3))
    return ((first @ [1, 2**8, 2**16] + (255 << 24)) * flat).astype("<u4")


def flat_part(cells: Array) -> bytes:
    """Empty if no colour is worth it."""
    around = np.pad(cells, ((1, 0), (1, 0)))
    corners = (cells != around[1:, :-1]) & (cells != around[:-1, 1:])
    colours, places, areas = np.unique(cells, return_inverse=True, return_counts=True)
    worth = areas >= CELLS_A_CORNER * np.bincount(places[corners], minlength=len(colours))
    kept = cells * (worth | (areas == cells.size))[places]
    return deflate(kept.tobytes()) if kept.any() else b""


def painted(
    pieces: Iterable[tuple[Box, Image.Image]], part: bytes, size: tuple[int, int]
) -> Iterator[tuple[Box, Image.Image]]:
    rows, columns = grid_of(size)
    if len(data := inflate(part, 4 * rows * columns)) != 4 * rows * columns:
        raise damaged("its flat colours have the wrong length")
    cells = np.frombuffer(data, np.uint8).reshape(rows, columns, 4)
    for box, piece in pieces:
        if (own := cells[cells_of(box)]).any():
            paint = Image.fromarray(own)
            paint = paint.resize(
                (CELL * paint.width, CELL * paint.height), Image.Resampling.NEAREST
            )
            piece.paste(paint.convert(piece.mode), (-(box[0] % CELL), -(box[1] % CELL)), paint)
        yield box, piece
