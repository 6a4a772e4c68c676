"""The packs at hand: the shipped ones, then the user's. Lookups never touch a path."""

from collections.abc import Iterable
from pathlib import Path

from bsq_runtime.errors import UnknownPack
from bsq_runtime.files import PathLike
from bsq_runtime.jobs import Job
from bsq_runtime.pack import MANIFEST, Pack

SHIPPED = Path(__file__).with_name("packs")
TOKENS, CODEC = "tokens", "codec"  # the names of the default packs


def default_pack(job: Job) -> str:
    """For a job on an image that names no pack."""
    return TOKENS if job.operation == "tokenize" or job.bits_per_token else CODEC


class Catalog:
    def __init__(self, folders: Iterable[PathLike] = ()) -> None:
        """Each folder is a pack, or holds packs."""
        self.packs: list[Pack] = []
        for folder in map(Path, (SHIPPED, *folders)):
            inside = (
                [] if (folder / MANIFEST).exists() else sorted(folder.glob(f"[!.]*/{MANIFEST}"))
            )
            for path in [manifest.parent for manifest in inside] or [folder]:
                self.add(Pack(path))

    def add(self, pack: Pack) -> None:
        if all((pack.id, pack.name) != (known.id, known.name) for known in self.packs):
            self.packs.append(pack)

    def named(self, model: str) -> Pack:
        """By name or by id."""
        return self._first(
            f"no pack is named {model[:80]!r}", (p for p in self.packs if model in (p.name, p.id))
        )

    def with_id(self, pack_id: str) -> Pack:
        return self._first(
            f"the file needs pack {pack_id}", (p for p in self.packs if p.id == pack_id)
        )

    def with_tokenizer(self, tokenizer: str, model: str | None) -> Pack:
        """Several packs may share a tokenizer and differ in their priors: `model` then picks."""
        packs = [self.named(model), *self.packs] if model else self.packs
        return self._first(
            f"the tokens need tokenizer {tokenizer}", (p for p in packs if p.tokenizer == tokenizer)
        )

    def _first(self, problem: str, matches: Iterable[Pack]) -> Pack:
        for pack in matches:
            return pack
        known = ", ".join(f"{pack.name} ({pack.id})" for pack in self.packs)
        raise UnknownPack(f"unknown pack: {problem}; at hand are {known}")
