"""What runs on each Ray worker: one client, which turns a unit of SRC into a shard of DEST."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from bsq.client import Client, returned_or_raised
from bsq.dataset import shards
from bsq.dataset.samples import Sample
from bsq.dataset.sources import Source
from bsq.dataset.storage import Place
from bsq_runtime import errors
from bsq_runtime.formats.container import read_header
from bsq_runtime.limits import check_size
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.reading import read_picture

Row = dict[str, Any]
_NOT_THE_IMAGE = (errors.UnknownPack, errors.DeviceError, errors.Unauthenticated)


@dataclass
class Worker:
    source: Source
    destination: Place
    settings: dict[str, Any]
    client: Client

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        """One unit. The answer is for the progress bar alone."""
        parts = json.loads(batch["unit"][0])
        shard = shards.ShardWriter(shards.schema_for(self.settings, self.source.columns))
        try:
            for sample, row in self._rows(parts):
                if isinstance(row, errors.Error):
                    shard.failures[sample.key], shard.ended_early = str(row), sample.ends_early
                else:
                    shard.add(row)
            shard.finish(self.destination / shards.shard_name(parts))
        except (
            errors.Error
        ) as error:  # carried as data, so that the user sees it and not Ray's trace
            return {"outcome": [json.dumps({"fatal": [type(error).__name__, str(error)]})]}
        return {"outcome": [json.dumps({"written": shard.count, "failures": shard.failures})]}

    def _rows(self, parts: list[Any]) -> Iterator[tuple[Sample, Row | errors.Error]]:
        samples = self.source.samples(parts)
        return (
            self.client.map(self._row, samples, window=4)
            if self.client.options.servers
            else map(self._row, samples)
        )

    def _row(self, sample: Sample) -> tuple[Sample, Row | errors.Error]:
        try:
            if isinstance(sample.image, errors.Error):
                raise sample.image
            carried = {shards.carried_name(name): value for name, value in sample.columns.items()}
            return sample, {"key": sample.key, **self._convert(sample.image), **carried}
        except errors.Error as error:
            return sample, returned_or_raised(error, not isinstance(error, _NOT_THE_IMAGE))

    def _convert(self, file: bytes) -> dict[str, Any]:
        settings, options = self.settings, self.settings["options"]
        image: bytes | Picture = file
        if settings["resize"] or settings["crop"]:
            image = fit(
                read_picture(file, options.get("frame")), settings["resize"], settings["crop"]
            )
        made = self.client.run(settings["operation"], image, **options).value
        if settings["stored"] == "ids":
            return {"width": made.size[0], "height": made.size[1], "tokens": made.ids.ravel()}
        data = made if isinstance(made, bytes) else self.client.compress_tokens(made)
        width, height = read_header(data).size
        return {"width": width, "height": height, "bsq": data}


def fit(picture: Picture, resize: int | None, crop: int | None) -> Picture:
    """Scale the short side to `resize`, then keep the central square of side `crop`.

    A picture that would be smaller than the crop is scaled up to it, so all come out alike.
    """
    width, height = picture.size
    scale = max(resize or min(width, height), crop or 0) / min(width, height)
    size = (crop, crop) if crop else (round(width * scale), round(height * scale))
    check_size(*size)
    spare = [max(0, side - kept / scale) for side, kept in zip(picture.size, size, strict=True)]
    left, top = (amount // 2 if scale == 1 else amount / 2 for amount in spare)
    box = (left, top, min(width, left + size[0] / scale), min(height, top + size[1] / scale))
    image = picture.whole().resize(size, Image.Resampling.LANCZOS, box, reducing_gap=3)
    return replace(picture, stored=image, convert=lambda piece: piece, orientation=1)
