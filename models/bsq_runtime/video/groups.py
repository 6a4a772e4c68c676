"""One group of frames to bytes and back. A group decodes alone.

It is the checksum of its predicted frames' vectors and cells, one stream that holds those and the
order of the frames, and then the tiles of its keyframes.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array, SymbolReader, SymbolWriter
from bsq_runtime.formats.contents import ChunkType, Contents, Cursor, damaged, sized
from bsq_runtime.jobs import Progress
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.sessions import Runner
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.packs.manifest import Motion
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills.decode import assemble
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.tokens import Tokens
from bsq_runtime.video import adaptive, schedule
from bsq_runtime.video.frames import Predicted, Reference, Residuals, guessed_field, keyframe
from bsq_runtime.video.order import SPAN, Order, OrderCoder, Step
from bsq_runtime.video.planes import Planes
from bsq_runtime.video.search import search
from bsq_runtime.video.vectors import FieldCoder

LONGEST_GROUP = 1 + 4 * SPAN
MOTION_PRICE = 1.1  # of a vector's bit, against a cell's


@dataclass
class GroupCoder:
    pack: Pack
    still: Callable[[Pack], Pipeline]  # at this size; it reports no progress
    catalog: Catalog
    cpu: Runner
    networks: Runner
    size: tuple[int, int]
    progress: Progress  # in frames; a cancelled call stops there

    def encode(self, frames: Array, setting: int) -> bytes:
        """`frames` is (count, height, width, 3)."""
        writer, settings = SymbolWriter(prior.tables_of(self.pack)), len(self._motion.prices)
        channel = adaptive.writing(writer.encoder)
        steps, fields = OrderCoder(channel, settings), FieldCoder(channel)
        repeats = [n > 0 and np.array_equal(frames[n], frames[n - 1]) for n in range(len(frames))]
        shown = [
            f
            for f, again in zip(frames, steps.repeats(len(frames), repeats), strict=True)
            if not again
        ]
        order, known, tiles, checksum = Order(len(shown)), dict[int, Reference](), list[bytes](), 0
        for turn, step in enumerate(schedule.plan(shown, setting, settings)):
            steps.step(order, step)
            source, near = shown[step.frame], [known[n] for n in order.references(step.frame)]
            order.add(step.frame)
            if step.key:
                at = self._motion.keyframe_settings[step.setting]
                tokens = self._line.tokenize(Picture(Image.fromarray(source), "RGB"), at)
                tiles += self._line.encode(tokens, at).of_type(ChunkType.LEARNED)
                known[step.frame] = self._keyframe(step, turn, tokens)
            else:
                guess, price = (
                    guessed_field(step.frame, near),
                    MOTION_PRICE * self._motion.prices[step.setting] / 100,
                )
                field = search(Planes(source), [each.planes for each in near], guess, price)
                frame = Predicted(step.frame, near, fields.code(guess, len(near) == 1, field))
                values = self._residuals.values(source, frame.guesses, step.setting)
                if not steps.is_empty(bool((values == _zero(self.pack)).all())):
                    prior.observe(
                        self.pack, self.cpu, values, step.setting, writer.write, frame.context()
                    )
                checksum = _checked(frame.field, values, checksum)
                if order.is_needed(step.frame):
                    known[step.frame] = self._predicted(step, turn, frame, values)
            known = {n: reference for n, reference in known.items() if order.is_needed(n)}
            self.progress((turn + 1) * len(frames) // len(shown), len(frames))
        return checksum.to_bytes(4, "little") + b"".join(map(sized, [writer.finish(), *tiles]))

    def decode(self, data: bytes, count: int, setting: int) -> Array:
        """The group's `setting` only guided the encoder: each frame names its own."""
        cursor, grid = Cursor(memoryview(data), 4), self.pack.grid(self.size)
        reader = SymbolReader(prior.tables_of(self.pack), cursor.sized())
        channel = adaptive.reading(reader.decoder)
        steps, fields = OrderCoder(channel, len(self._motion.prices)), FieldCoder(channel)
        places = np.cumsum(np.logical_not(steps.repeats(count))) - 1
        order, known, checksum = Order(int(places[-1]) + 1), dict[int, Reference](), 0
        frames = np.empty((count, *self.size[::-1], 3), np.uint8)
        for turn in range(order.count):
            step = steps.step(order)
            near = [known[n] for n in order.references(step.frame)]
            order.add(step.frame)
            if step.key:
                header = self._line.header(self._motion.keyframe_settings[step.setting])
                tiles = {(ChunkType.LEARNED, n): cursor.sized() for n in range(header.tile_count)}
                known[step.frame] = self._keyframe(
                    step, turn, self._line.decode(Contents(header, tiles))
                )
            else:
                field = fields.code(guessed_field(step.frame, near), len(near) == 1)
                frame = Predicted(step.frame, near, field)
                if steps.is_empty():
                    values = np.full((*grid, self.pack.manifest.width), _zero(self.pack), np.int16)
                else:
                    values = prior.read(
                        self.pack, self.cpu, reader, grid, step.setting, frame.context()
                    )
                checksum = _checked(field, values, checksum)
                known[step.frame] = self._predicted(step, turn, frame, values)
            frames[places == step.frame] = known[step.frame].picture
            known = {n: reference for n, reference in known.items() if order.is_needed(n)}
            self.progress((turn + 1) * count // order.count, count)
        if checksum.to_bytes(4, "little") != data[:4] or cursor.at != len(data):
            raise damaged("a group does not match its checksum")
        return frames

    @cached_property
    def _motion(self) -> Motion:
        assert self.pack.manifest.motion
        return self.pack.manifest.motion

    @cached_property
    def _line(self) -> Pipeline:
        return self.still(self.catalog.for_file(self._motion.keyframes))

    @cached_property
    def _residuals(self) -> Residuals:
        return Residuals(self.pack, self.networks, self.size)

    def _keyframe(self, step: Step, turn: int, tokens: Tokens) -> Reference:
        pieces = self._line.detokenize(tokens, self._motion.keyframe_settings[step.setting])
        picture = np.asarray(assemble(pieces, (0, 0, *self.size), "RGB"))
        cells = tokens.values.astype(np.int16) - _zero(self._line.pack)
        return keyframe(step.frame, turn, picture, cells, step.setting)

    def _predicted(self, step: Step, turn: int, frame: Predicted, values: Array) -> Reference:
        values = values.astype(np.int16, copy=False)
        picture = self._residuals.picture(values, frame.guesses, step.setting)
        return frame.as_reference(turn, picture, values - _zero(self.pack), step.setting)


def _zero(pack: Pack) -> int:
    return 1 << pack.stages - 1


def _checked(field: Array, values: Array, checksum: int) -> int:
    for numbers in (field, values):
        checksum = zlib.crc32(np.ascontiguousarray(numbers, "<i2").data, checksum)
    return checksum
