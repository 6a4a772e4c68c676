"""`bsq info`: a file's header and parts, or the engine's device and packs."""

import argparse
import json
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from bsq.cli.paths import PIPE
from bsq.client import Client
from bsq_runtime.errors import DamagedFile, UnknownPack, one_line
from bsq_runtime.files import read_file, read_stream
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType
from bsq_runtime.packs.catalog import Catalog, folder_of, user_folders
from bsq_runtime.tokens import Tokens


def run(client: Client, arguments: argparse.Namespace) -> int:
    if arguments.file is None:
        facts = asdict(client.info())
    else:
        data = (
            read_stream(sys.stdin.buffer) if arguments.file == PIPE else read_file(arguments.file)
        )
        try:
            is_archive = data.startswith(b"PK")
            facts = _token_file(data) if is_archive else _bsq_file(data, client.settings.model)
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


def _bsq_file(data: bytes, model: str | None) -> dict[str, Any]:
    file, catalog = container.read(data), Catalog(user_folders())
    header, (width, height) = file.header, file.header.size
    facts: dict[str, Any] = {"format": header.version, "width": width, "height": height}
    facts |= {"mode": header.mode, "pack": header.pack, "pack_name": "not installed here"}
    facts["setting"] = header.setting
    with suppress(UnknownPack, IndexError):
        if model and (folder := folder_of(model, whole=False)):
            catalog.open(folder)
        pack = catalog.for_file(header.pack)
        facts["pack_name"] = pack.name
        if file.token_bytes():
            facts[pack.kind.target] = pack.kind.target_of(pack.manifest.channels, header.setting)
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
