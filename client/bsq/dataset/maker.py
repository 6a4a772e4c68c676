"""What runs on each Ray actor: one client, which turns a unit of SRC into a shard of DEST."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bsq.client import Client
from bsq.dataset import shards
from bsq.dataset.fitting import fit, fitted_frames, mirrored
from bsq.dataset.samples import Sample, Source, Unit
from bsq.dataset.storage import Place
from bsq_runtime import errors
from bsq_runtime.formats.container import read_header
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.reading import read_picture

Row = dict[str, Any]
_NOTES = "\0notes"  # where a row has what its image lost, until it is written
# Any other error, such as a damaged pack, would meet every image: it ends the job.
_OF_THE_IMAGE = (errors.BadImage, errors.TooLarge, errors.InvalidArgument, errors.UnreachableTarget)


@dataclass
class ShardMaker:
    source: Source
    destination: Place
    schema: pa.Schema
    settings: dict[str, Any]
    client: Client

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        """One unit. The answer is for the terminal alone."""
        unit = Unit(*json.loads(batch["unit"][0]))
        shard = shards.ShardWriter(self.schema, outcome := shards.Outcome(unit.stamps))
        samples, window, notes = self.source.samples(unit.parts), self._window(), {}
        rows = (
            self.client.map(self._row, samples, window=window)
            if window > 1
            else map(self._row, samples)
        )
        try:
            for sample, row in rows:
                if isinstance(row, errors.Error):
                    outcome.failures[sample.key] = str(row).replace(f"{self.source.root.path}/", "")
                    outcome.ended_early = sample.ends_early
                else:
                    if lost := row.pop(_NOTES):
                        notes[sample.key] = lost
                    shard.add(row)
            shard.finish(self.destination / shards.shard_name(unit.parts))
        except errors.Error as error:  # as data, so that the user sees it and not Ray's trace
            return {"outcome": [json.dumps({"fatal": [type(error).__name__, str(error)]})]}
        told = {"written": shard.count, "failures": outcome.failures, "notes": notes}
        return {"outcome": [json.dumps(told)]}

    def _window(self) -> int:
        if self.settings.get("clips"):  # each spreads its own runs
            return 1
        return 4 if self.client.settings.servers else self.client.settings.threads or 1

    def _row(self, sample: Sample) -> tuple[Sample, Row | errors.Error]:
        if isinstance(sample.image, errors.Error):
            return sample, sample.image
        carried = {shards.carried_name(name): value for name, value in sample.columns.items()}
        try:
            return sample, {"key": sample.key, **self._convert(sample.image), **carried}
        except _OF_THE_IMAGE as error:
            return sample, error

    def _convert(self, file: bytes) -> Row:
        settings, column = self.settings, "tokens" if self.settings["stored"] == "ids" else "bsq"
        if settings.get("clips"):
            return self._convert_clip(file, column)
        image: Any = file
        if settings["resize"] or settings["crop"] or settings["mirror"]:
            image = read_picture(file, settings["options"].get("frame"))
        if settings["resize"] or settings["crop"]:
            image = fit(image, settings["resize"], settings["crop"])
        (width, height), payload, notes = self._payload(image)
        row = {"width": width, "height": height, column: payload}
        row[_NOTES] = notes if settings["operation"] == "compress" else []
        if settings["mirror"]:
            row[shards.MIRRORED + column] = self._payload(mirrored(image))[1]
        return row

    def _convert_clip(self, file: bytes, column: str) -> Row:
        settings, row = self.settings, dict[str, Any]({_NOTES: []})
        for prefix in ("", shards.MIRRORED)[: 1 + settings["mirror"]]:
            frames = fitted_frames(file, settings["resize"], settings["crop"], bool(prefix))
            made = self.client.tokenize_video(frames, model=settings["pack"], **settings["options"])
            row["width"], row["height"] = made.size or (0, 0)
            coded = column == "bsq"
            row[prefix + column] = (
                self.client.compress_tokens(made, model=settings["pack"])
                if coded
                else made.ids.ravel()
            )
        return row

    def _payload(self, image: bytes | Picture) -> tuple[tuple[int, int], Any, list[str]]:
        result = self.client.run(self.settings["operation"], image, **self.settings["options"])
        made = result.value
        if self.settings["stored"] == "ids":
            nested = self.settings.get("scales")
            ids = [list(scale.ids) for scale in made.scales] if nested else made.ids.ravel()
            return made.size, ids, result.notes
        data = made if isinstance(made, bytes) else self.client.compress_tokens(made)
        return read_header(data).size, data, result.notes
