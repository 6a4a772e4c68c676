"""A picture, or its tokens, to a .bsq file."""

import math
from dataclasses import replace
from functools import cache, partial

from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ON_SRGB_CURVE, Chunks, ChunkType, Contents, Layout, deflate
from bsq_runtime.jobs import Result
from bsq_runtime.media.parts import to_store
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.tiling import Area
from bsq_runtime.options import Options
from bsq_runtime.stills import alpha, curves, lossless, targets
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.tokens import Tokens

MAX_PIXELS_KEPT = 25_000_000  # a target search keeps the latent of an image up to this size


def encode_tokens(line: Pipeline, tokens: Tokens, setting: int) -> bytes:
    header, type, frames = line.header(setting, "RGB"), ChunkType.LEARNED, tokens.values[None]
    if tokens.frames:
        header, type, frames = header._replace(layout=Layout.FRAMES), ChunkType.FRAME, tokens.values
    tiles = (frame[tile.slices()] for frame in frames for tile in line.tiles)
    coded = line.each(partial(line.code, setting=setting), tiles)
    return container.write(Contents(header, {(type, i): data for i, data in enumerate(coded)}))


def encode_picture(line: Pipeline, picture: Picture, options: Options) -> Result:
    parts = {name: deflate(part) for name, part in to_store(picture.parts, options.strip).items()}
    if not options.lossless:
        return _encode_learned(line, picture, options, parts)
    picture.check_exact()
    coded = line.each(lambda tile: lossless.encode(picture.region(line.box(tile))), line.tiles)
    chunks = {(ChunkType.LOSSLESS, index): data for index, data in enumerate(coded)}
    data = container.write(Contents(line.header(0, picture.mode), chunks, parts))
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
    limit, latent = options.byte_limit(pixels), partial(line.latent, coded)
    keep = (limit is not None or options.psnr or options.measure) and pixels <= MAX_PIXELS_KEPT
    kept = dict(zip(line.tiles, line.each(latent, line.tiles), strict=True)) if keep else {}

    def values(tile: Area, setting: int) -> Array:
        return line.quantize(kept[tile] if kept else latent(tile), setting)

    @cache
    def opacity(tile: Area) -> bytes:
        clear = picture.mode.endswith("A")
        return alpha.encode(picture.region(line.box(tile)).getchannel("A")) if clear else b""

    @cache
    def file(setting: int) -> bytes:
        def one(tile: Area) -> tuple[bytes, bytes]:
            return line.code(values(tile, setting), setting), opacity(tile)

        chunks = Chunks()
        for index, (tokens, transparency) in enumerate(line.each(one, line.tiles)):
            chunks[ChunkType.LEARNED, index] = tokens
            if transparency:
                chunks[ChunkType.ALPHA, index] = transparency
        return container.write(Contents(line.header(setting, picture.mode), chunks, parts))

    @cache
    def psnr(setting: int) -> float:
        tiles = line.each(lambda tile: (tile, values(tile, setting)), line.tiles, report=False)
        return targets.psnr(picture, line.pieces(tiles, setting, picture.mode, colour))

    if limit is not None:
        setting = targets.setting_for_size(lambda tried: len(file(tried)), limit, count, pixels)
    elif options.psnr:
        setting = targets.setting_for_psnr(psnr, options.psnr, count)
    else:
        setting = line.pack.setting_for(options)
    return Result(file(setting), picture.notes, psnr(setting) if options.measure else None)
