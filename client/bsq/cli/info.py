"""`bsq info`: a file's header and parts, or the engine's device and packs."""

import argparse
import json
import math
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from bsq.cli.paths import Item
from bsq.cli.sources import opened
from bsq.client import Client
from bsq_runtime.errors import DamagedFile, UnknownPack, one_line
from bsq_runtime.files import open_clip_file, read_start, read_stream
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType, Header
from bsq_runtime.formats.video import VideoFile, is_video
from bsq_runtime.packs.catalog import Catalog, folder_of, user_folders
from bsq_runtime.tokens import Tokens


def run(client: Client, arguments: argparse.Namespace) -> int:
    if arguments.file is None:
        facts = asdict(client.info())
    else:
        try:
            with opened(Item(arguments.file)) as (source, _), open_clip_file(source) as file:
                if is_video(start := read_start(source)):
                    facts = _clip(VideoFile(file), client.settings.model)
                elif start.startswith(b"PK"):
                    facts = _token_file(read_stream(file))
                else:
                    facts = _bsq_file(read_stream(file), client.settings.model)
        except DamagedFile as error:
            raise DamagedFile(f"{arguments.file}: {error}") from error
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return 0
    for name, value in facts.items():
        for row in value if isinstance(value, tuple) else [value]:
            text = (
                ", ".join(f"{key} {part}" for key, part in row.items() if part != ())
                if isinstance(row, dict)
                else row
            )
            print(one_line(f"{name.replace('_', ' '):16}{text}"))
    return 0


def _header(header: Header, model: str | None, learned: bool) -> dict[str, Any]:
    catalog, (width, height) = Catalog(user_folders()), header.size
    facts: dict[str, Any] = {"format": header.version, "width": width, "height": height}
    facts |= {"mode": header.mode, "pack": header.pack, "pack_name": "not installed here"}
    facts["setting"] = header.setting
    with suppress(UnknownPack, IndexError):
        if model and (folder := folder_of(model, whole=False)):
            catalog.open(folder)
        pack = catalog.for_file(header.pack)
        facts["pack_name"] = pack.name
        if learned:
            facts[pack.kind.target] = pack.kind.target_of(pack.manifest.channels, header.setting)
    return facts


def _clip(file: VideoFile, model: str | None) -> dict[str, Any]:
    file.check()
    index, facts = file.index, _header(file.header, model, True)
    start, end = index.timeline.time(0), index.timeline.time(file.count)
    parts = {
        "frames": sum(entry.colour_bytes for entry in index.entries),
        "alpha": sum(entry.alpha_bytes for entry in index.entries),
        "tracks": index.track_bytes,
    }
    parts = {name: count for name, count in parts.items() if count}
    return (
        facts
        | {
            "frames": file.count,
            "seconds": round(float(end), 3),
            "fps": round(float(file.count / (end - start)), 3),
            "groups": len(index.entries),
            "bytes": file.length,
            "bpp": round(8 * file.length / (file.count * math.prod(file.header.size)), 4),
            "parts": parts | {"framing": file.length - sum(parts.values())},
        }
        | {name: index.about[name] for name in ("tags",) if name in index.about}
    )


def _bsq_file(data: bytes, model: str | None) -> dict[str, Any]:
    file = container.read(data)
    header, (width, height) = file.header, file.header.size
    facts = _header(header, model, bool(file.token_bytes()))
    parts = {"tokens": file.token_bytes()}
    for type in (ChunkType.LOSSLESS, ChunkType.ALPHA):
        if chunks := file.of_type(type):
            parts[type.name.lower()] = sum(map(len, chunks))
    parts |= {name: len(part) for name, part in file.parts.items()}
    parts["framing"] = len(data) - sum(parts.values())
    return facts | {
        "tiles": header.tile_count,
        "bytes": len(data),
        "bpp": round(8 * len(data) / (width * height), 4),
        "parts": parts,
    }


def _token_file(data: bytes) -> dict[str, Any]:
    tokens = Tokens.from_bytes(data)
    (width, height), (rows, columns) = tokens.size or (None, None), tokens.shape[-2:]
    facts = {"width": width, "height": height, "rows": rows, "columns": columns}
    facts |= {"frames": tokens.frames} if tokens.frames else {}
    facts |= {"scales": len(tokens.scales)} if tokens.coarser else {}
    return facts | {
        "bits_per_token": tokens.bits_per_token,
        "tokenizer": tokens.tokenizer,
        "bytes": len(data),
    }
