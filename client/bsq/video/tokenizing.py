"""A clip to tokens, and tokens to frames, a run of frames at a time."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import islice, takewhile
from typing import Any

import numpy as np

from bsq.video.calls import ClipCall, stacked, with_size
from bsq_runtime.errors import InvalidArgument, TooLarge, UnknownPack
from bsq_runtime.media.video.clip import Frame
from bsq_runtime.media.video.reading import open_clip
from bsq_runtime.media.video.writing import Film
from bsq_runtime.options import DEFAULT_FPS
from bsq_runtime.packs.pack import PackInfo
from bsq_runtime.tokens import MAX_VALUES, Tokens
from bsq_runtime.video.cutting import CLIPS, group_length, run_length

STILLS_IN_RUN = 16  # few, so that a short clip is spread too


def _length(pack: PackInfo, size: tuple[int, int]) -> int:
    return run_length(pack, min(STILLS_IN_RUN, group_length(size)))


def tokenize(call: ClipCall, source: Any) -> Tokens:
    options, pack = call.options, call.pack(CLIPS)
    run_length(pack, 1)  # a wrong pack is refused before the clip is read
    bits, clip = (
        pack.settle(options).bits_per_token or 0,
        open_clip(source, None, options.skip_damaged),
    )

    def wanted() -> Iterator[Frame]:
        early = takewhile(lambda frame: frame.time < (options.end or math.inf), clip.frames())
        return (frame for frame in early if options.covers(frame.time))

    size, frames = with_size(wanted())
    most = MAX_VALUES // (bits * math.prod(-(-side // pack.stride) for side in size))
    too_long = TooLarge(
        f"one set of tokens holds up to {most:,} frames of {size[0]}x{size[1]}: "
        "take the clip in parts, with --start and --end (start= and end= in Python)"
    )
    if clip.expected > most and not clip.once and next(islice(wanted(), most, None), None):
        raise too_long  # before any is tokenized

    def one(run: np.ndarray) -> Tokens:
        return call.run("tokenize_frames", run, len(run), model=pack.id, bits_per_token=bits)

    length, values = _length(pack, size), bytearray()
    with closing(call.spread(one, stacked(frames, length), size, length, clip.expected)) as runs:
        for tokens in runs:
            values += tokens.values.tobytes()
            if len(values) > MAX_VALUES:
                raise too_long
    call.note(*(note for note in clip.notes if "damaged" in note))  # the rest are no loss to tokens
    return replace(
        tokens, values=np.frombuffer(values, np.uint8).reshape(-1, *tokens.values.shape[1:])
    )


def film_of(call: ClipCall, tokens: Tokens) -> Film:
    if not tokens.frames:
        raise InvalidArgument("the tokens are of one picture: use detokenize")
    pack, options = _pack_of(call, tokens), call.options
    size = tokens.size or (tokens.shape[2] * pack.stride, tokens.shape[1] * pack.stride)
    rate, length = Fraction(options.fps or DEFAULT_FPS).limit_denominator(1001), _length(pack, size)
    wanted = [frame for frame in range(tokens.frames) if options.covers(frame / rate)]
    firsts = sorted({frame - frame % length for frame in wanted})

    def one(first: int) -> np.ndarray:
        run = replace(tokens, values=tokens.values[first : first + length])
        return call.run("detokenize_frames", run, run.frames, model=pack.id)

    def frames() -> Generator[Frame]:
        with closing(call.spread(one, firsts, size, length, len(wanted))) as runs:
            for first in firsts:
                for number, pixels in enumerate(map(np.copy, next(runs)), first):
                    if options.covers(number / rate):
                        yield Frame(pixels, number / rate, 1 / rate)

    origin = wanted[0] / rate if wanted else Fraction(0)
    return Film(frames(), len(wanted), size, 1 / rate, rate, origin=origin)


def _pack_of(call: ClipCall, tokens: Tokens) -> PackInfo:
    if call.options.model or not tokens.tokenizer:
        return call.pack(CLIPS)
    for pack in call.client.info().packs:
        if pack.tokenizer == tokens.tokenizer:
            return pack
    raise UnknownPack(f"unknown pack: the tokens need tokenizer {tokens.tokenizer}")
