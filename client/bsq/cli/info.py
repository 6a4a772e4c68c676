"""`bsq info`: a file's header and parts, or the engine's device and packs."""

import argparse
import json
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from bsq.cli.paths import PIPE
from bsq.client import Client
from bsq_runtime.catalog import Catalog
from bsq_runtime.container import VERSION, Container
from bsq_runtime.errors import DamagedFile, UnknownPack, one_line
from bsq_runtime.files import read_file, read_stream
from bsq_runtime.tokens import Tokens


def run(client: Client, arguments: argparse.Namespace) -> int:
    if arguments.file is None:
        facts = asdict(client.info())
    else:
        data = (
            read_stream(sys.stdin.buffer) if arguments.file == PIPE else read_file(arguments.file)
        )
        try:
            facts = (
                _token_file(data)
                if data.startswith(b"PK")
                else _bsq_file(data, Catalog(client.options.pack_folders()))
            )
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


def _bsq_file(data: bytes, catalog: Catalog) -> dict[str, Any]:
    file = Container.parse(data)
    width, height = file.size
    facts: dict[str, Any] = {
        "format": VERSION,
        "width": width,
        "height": height,
        "mode": file.mode,
        "pack": file.pack,
    }
    facts |= {"pack_name": "not installed here", "setting": file.setting}
    with suppress(UnknownPack, IndexError):
        pack = catalog.with_id(file.pack)
        facts["pack_name"] = pack.name
        if pack.stages == 1:
            facts["bits_per_token"] = pack.manifest.channels[file.setting]
        else:
            facts["quality"] = round(pack.quality_of(file.setting), 2)
    parts = {"tokens": sum(len(record.stream) for record in file.records)}
    if file.mode.endswith("A"):
        parts["alpha"] = sum(len(record.alpha) for record in file.records)
    parts |= {name: len(part) for name, part in file.parts.items()}
    parts["framing"] = len(data) - sum(parts.values())
    return facts | {
        "tiles": len(file.records),
        "bytes": len(data),
        "bpp": round(8 * len(data) / (width * height), 4),
        "parts": parts,
    }


def _token_file(data: bytes) -> dict[str, Any]:
    tokens = Tokens.from_bytes(data)
    (width, height), (rows, columns) = tokens.size or (None, None), tokens.shape
    facts = {"width": width, "height": height, "rows": rows, "columns": columns}
    return facts | {
        "bits_per_token": tokens.bits_per_token,
        "tokenizer": tokens.tokenizer,
        "bytes": len(data),
    }
