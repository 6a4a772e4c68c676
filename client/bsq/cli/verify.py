"""`bsq verify`: whether .bsq files are whole, and whether they stand for all their originals."""

import argparse
import os
import re
from contextlib import nullcontext
from pathlib import Path

from bsq.cli import clips, paths
from bsq.cli.outcomes import Outcome, run_all
from bsq.cli.paths import Item
from bsq.cli.sources import opened
from bsq.client import Client
from bsq_runtime.errors import BadImage, FileError
from bsq_runtime.jobs import Progress


def run(client: Client, arguments: argparse.Namespace) -> int:
    items = list(paths.find(arguments.inputs, _is_bsq_name, arguments.recursive))
    originals: dict[str, Item] = {}
    if arguments.against:
        items = [item for item in items if not item.skipped]
        originals, others = _pair(items, arguments.against)
        items += others
    for item in items:
        item.is_clip = paths.is_file(item) and clips.holds_frames(Path(item.source))

    def check(item: Item, progress: Progress | None) -> Outcome:
        with (
            opened(item) as (data, _),
            clips.its_turn() if clips.holds_frames(data) else nullcontext(),
        ):
            return compare(item, data, progress)

    def compare(item: Item, data: Path | bytes, progress: Progress | None) -> Outcome:
        if not (original := originals.get(item.source)):
            client.verify(data, progress=progress)
            notes = ["it has no original to compare with"] if arguments.against else []
            return Outcome(line=f"{item.source}: whole", notes=notes)
        try:
            psnr = client.verify(data, original.source, frame=original.page, progress=progress) or 0
        except BadImage as error:
            raise BadImage(f"its original, {original.source}: {error}") from error
        facts = {"original": original.source, "psnr": round(psnr, 2)}
        if psnr < arguments.least:
            reason = f"{psnr:.1f} dB against {original.source}, under {arguments.least:g}"
            return Outcome("failed", reason, facts=facts)
        return Outcome(line=f"{item.source}: whole, {psnr:.1f} dB", facts=facts)

    return run_all(client, items, check, arguments.quiet, arguments.json)


def _is_bsq_name(name: str) -> bool:
    return name.lower().endswith(".bsq") and not Path(name).name.startswith("._")


def _pair(items: list[Item], against: str) -> tuple[dict[str, Item], list[Item]]:
    """Each file's original, by the names that `compress` gives; and the originals that have no file."""
    if not os.path.exists(against):
        raise FileError(f"{against}: no such file or folder")
    if not os.path.isdir(against) and len(items) == 1:
        page = re.search(r"\.page(\d{1,9})\.bsq$", items[0].source)
        return {items[0].source: Item(against, page=int(page[1]) if page else None)}, []
    by_name, originals, others = {item.name: item for item in items}, {}, []
    for found in paths.find([against], paths.is_picture_or_clip, True):
        for original in [] if _is_bsq_name(found.name) else paths.by_page(found):
            name = f"{original.name}{paths.page_suffix(original.page)}.bsq"
            if item := by_name.get(name):
                originals[item.source] = original
                continue
            if not (original.problem or original.skipped):
                original.problem = FileError(f"missing: there is no {name}")
            others.append(original)
    whole_tree = any(item.depth for item in items) or not originals
    return originals, others if whole_tree else []
