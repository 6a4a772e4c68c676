"""A picture to a .bsq file."""

import math
from dataclasses import replace
from functools import cache

from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ON_SRGB_CURVE, Chunks, ChunkType, Contents, deflate
from bsq_runtime.jobs import Result
from bsq_runtime.media.parts import to_store
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.tiling import Area
from bsq_runtime.options import Options
from bsq_runtime.stills import alpha, curves, lossless, targets
from bsq_runtime.stills.decode import finished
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
    coded, colour = (
        picture,
        picture.parts["png_colour"] if curves.applies_to(picture.parts) else b"",
    )
    if colour:
        coded = replace(picture, convert=lambda piece: curves.moved(picture.convert(piece), colour))
        parts[ON_SRGB_CURVE] = deflate(b"")
    limit, opacity = options.byte_limit(pixels), _opacity(line, picture)
    trials = line.trials(coded, limit is not None or bool(options.psnr) or options.measure)

    @cache
    def file(setting: int) -> bytes:
        tokens = trials.coded(setting)
        header = tokens.header._replace(mode=picture.mode)
        return container.write(Contents(header, tokens.chunks | opacity, parts))

    @cache
    def psnr(setting: int) -> float:
        return targets.psnr(picture, finished(trials.drawn(setting), picture.mode, colour))

    if limit is not None:
        setting = targets.setting_for_size(lambda tried: len(file(tried)), limit, count, pixels)
    elif options.psnr:
        setting = targets.setting_for_psnr(psnr, options.psnr, count)
    else:
        setting = line.pack.setting_for(options)
    return Result(file(setting), picture.notes, psnr(setting) if options.measure else None)


def _opacity(line: Pipeline, picture: Picture) -> Chunks:
    def one(tile: Area) -> bytes:
        return alpha.encode(picture.region(line.box(tile)).getchannel("A"))

    coded = line.each(one, line.tiles if picture.mode.endswith("A") else ())
    return {(ChunkType.ALPHA, index): data for index, data in enumerate(coded) if data}
