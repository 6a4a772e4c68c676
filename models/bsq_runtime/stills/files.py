"""What a search for a size or a PSNR chooses among."""

from dataclasses import replace

from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ON_SRGB_CURVE, Chunks, ChunkType, Contents, deflate
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.tiling import Area
from bsq_runtime.stills import alpha, curves, targets
from bsq_runtime.stills.choices import Choices
from bsq_runtime.stills.decode import finished, pieces_of
from bsq_runtime.stills.effort import improved
from bsq_runtime.stills.pipeline import Pipeline


class Files:
    """A picture's file under any setting, and its PSNR."""

    def __init__(
        self, line: Pipeline, picture: Picture, parts: dict[str, bytes], several: bool
    ) -> None:
        self.line, self.picture, self.coded, self.parts = line, picture, picture, parts
        if curves.applies_to(picture.parts):
            colour, self.parts = picture.parts["png_colour"], parts | {ON_SRGB_CURVE: deflate(b"")}
            self.coded = replace(
                picture, convert=lambda piece: curves.moved(picture.convert(piece), colour)
            )
        self.opacity, self.trials = _opacity(line, picture), line.trials(self.coded, several)
        self.choices = Choices(line, picture) if line.pack.manifest.codec_of_format_2 else None
        self._made: dict[tuple[int, int], Contents] = {}

    def contents(self, setting: int, effort: int = 1) -> Contents:
        if (setting, effort) not in self._made:
            self._made[setting, effort] = (
                improved(self.line, self.coded, self.contents(setting), effort)
                if effort > 1
                else self._first(setting)
            )
        return self._made[setting, effort]

    def length(self, setting: int, effort: int = 1) -> int:
        return len(container.write(self.contents(setting, effort)))

    def psnr(self, setting: int, effort: int = 1) -> float:
        file = self.contents(setting, effort)
        pieces, mode = (
            pieces_of(self.line, file, (0, 0, *self.line.size)),
            self.picture.mode.removesuffix("A"),
        )
        return targets.psnr(self.picture, ((box, piece.convert(mode)) for box, piece in pieces))

    def quick_psnr(self, setting: int) -> float:
        """At effort 1. It skips the coder, unless a lossless tile is likely."""
        if self.choices and self.choices.drawn:
            return self.psnr(setting)
        header = self.line.header(setting)._replace(mode=self.picture.mode)
        parts = self.parts | (self.choices.parts(self.choices.flat) if self.choices else {})
        return targets.psnr(self.picture, finished(self.trials.drawn(setting), header, parts))

    def _first(self, setting: int) -> Contents:
        tokens = self.trials.coded(setting)
        header = tokens.header._replace(mode=self.picture.mode)
        file = Contents(header, tokens.chunks | self.opacity, self.parts)
        return self.choices.applied(file) if self.choices else file


def _opacity(line: Pipeline, picture: Picture) -> Chunks:
    def one(tile: Area) -> bytes:
        return alpha.encode(picture.region(line.box(tile)).getchannel("A"))

    coded = line.each(one, line.tiles if picture.mode.endswith("A") else ())
    return {(ChunkType.ALPHA, index): data for index, data in enumerate(coded) if data}
