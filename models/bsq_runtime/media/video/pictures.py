"""Frames to a GIF, or to a folder of images. Neither has a place for sound."""

import os
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

from PIL import GifImagePlugin, Image

from bsq_runtime.errors import FileError
from bsq_runtime.files import refuse_existing
from bsq_runtime.media.video.writing import Film
from bsq_runtime.media.writing import write_image

SHORTEST, LONGEST = 2, 2**16 - 1  # hundredths of a second. Browsers slow down a shorter frame
CLEAR, TO_BACKGROUND = 255, 2  # a palette's index; what becomes of a frame that has been shown


def _soundless(film: Film) -> dict[str, None]:
    return dict.fromkeys(["sound and subtitles dropped"] * any(film.tracks()))


def write_gif(film: Film, file: BinaryIO) -> list[str]:
    """A frame at a time, each with its own palette: Pillow's `save` would hold them all."""
    notes, shown, plays = _soundless(film), 0, film.about.get("plays", 0)
    loop = {} if plays == 1 else {"loop": max(0, plays - 1)}
    file.writelines(
        GifImagePlugin.getheader(Image.new("P", film.size), info=loop | {"duration": 1})[0]
    )
    for frame in film.frames:
        delay = round(100 * (frame.time + frame.duration - film.origin)) - shown
        if delay < SHORTEST and shown:
            notes["frames left out, since a GIF shows at most 50 a second"] = None
            continue
        image, delay = Image.fromarray(frame.pixels), min(max(delay, SHORTEST), LONGEST)
        indexed = image.convert("RGB").quantize(CLEAR, Image.Quantize.FASTOCTREE)
        options: dict[str, Any] = {"duration": 10 * delay, "include_color_table": True}
        if film.clear:
            indexed.putpalette(bytes(indexed.getpalette() or ()).ljust(768, b"\0"))
            options |= {"transparency": CLEAR, "disposal": TO_BACKGROUND}
        if image.mode == "RGBA":
            alpha = image.getchannel("A")
            indexed.paste(CLEAR, mask=alpha.point([255] * 128 + [0] * 128))
            if any(alpha.histogram()[1:-1]):
                notes["partial transparency made whole or none"] = None
        file.writelines(GifImagePlugin.getdata(indexed, **options))
        shown += delay
    file.write(b";")
    return list(notes)


def write_frames(
    film: Film, folder: Path, format: str, quality: int | None, force: bool, mode: int
) -> tuple[list[str], int]:
    """As 000000.png and on, none of which appears until all are made. Returns notes, and their bytes."""
    notes, written = _soundless(film), 0
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        near = folder if folder.is_dir() else folder.parent
        with tempfile.TemporaryDirectory(".partial", ".", near) as staging:
            for number, frame in enumerate(film.frames):
                name = f"{number:06}.{format.lower()}"
                if not force:
                    refuse_existing(folder / name)
                Path(staging, name).touch(mode)
                with open(Path(staging, name), "wb") as file:
                    notes |= dict.fromkeys(
                        write_image(Image.fromarray(frame.pixels), format, file, quality)
                    )
                    written += file.tell()
            folder.mkdir(exist_ok=True)
            for name in os.listdir(staging):
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise FileError(f"cannot write {folder}: {error.strerror or error}") from error
    return list(notes), written
