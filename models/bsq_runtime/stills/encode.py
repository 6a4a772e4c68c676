"""A picture to a .bsq file."""

import math
from functools import cache

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType, Contents, deflate
from bsq_runtime.jobs import Result
from bsq_runtime.media.parts import to_store
from bsq_runtime.media.picture import Picture
from bsq_runtime.options import Options
from bsq_runtime.stills import lossless, targets
from bsq_runtime.stills.files import Files
from bsq_runtime.stills.pipeline import Pipeline


def encode_picture(line: Pipeline, picture: Picture, options: Options) -> Result:
    parts = {name: deflate(part) for name, part in to_store(picture.parts, options.strip).items()}
    if not options.lossless:
        return _encode_learned(line, picture, options, parts)
    picture.check_exact()
    coded = line.each(lambda tile: lossless.encode(picture.region(line.box(tile))), line.tiles)
    chunks = {(ChunkType.LOSSLESS, index): data for index, data in enumerate(coded)}
    data = container.write(Contents(line.header(0)._replace(mode=picture.mode), chunks, parts))
    return Result(data, picture.notes, targets.EXACT if options.measure else None)


def _encode_learned(
    line: Pipeline, picture: Picture, options: Options, parts: dict[str, bytes]
) -> Result:
    pixels, count = math.prod(line.size), len(line.pack.manifest.channels)
    limit, effort = options.byte_limit(pixels), options.effort or 1
    if effort > 1 and not line.pack.manifest.has_gradients:
        raise InvalidArgument(
            f"pack {line.pack.name} has only effort 1: a codec from bsq-train fit has more"
        )
    files = Files(line, picture, parts, limit is not None or bool(options.psnr))
    if limit is not None:
        setting = targets.setting_for_size(files.length, limit, count, pixels, effort)
    elif options.psnr:
        setting = targets.setting_for_psnr(cache(files.quick_psnr), options.psnr, count)
        if effort > 1 and files.psnr(setting, effort) < options.psnr:  # by a hair, at tiles' edges
            effort = 1
    else:
        setting = line.pack.setting_for(options)
    data = container.write(files.contents(setting, effort))
    return Result(data, picture.notes, files.psnr(setting, effort) if options.measure else None)
