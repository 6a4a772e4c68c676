"""The one way to find a pack: among the shipped ones, the user's, and folders given as `model`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from bsq_runtime.errors import Error, InvalidArgument, UnknownPack
from bsq_runtime.files import PathLike
from bsq_runtime.options import Options
from bsq_runtime.packs import hub
from bsq_runtime.packs.kinds import kind_of
from bsq_runtime.packs.manifest import MANIFEST
from bsq_runtime.packs.pack import Pack, PackInfo
from bsq_runtime.tokens import Tokens

P = TypeVar("P", Pack, PackInfo)
SHIPPED = Path(__file__).with_name("shipped")
TOKENS, CODEC = "tokens", "codec"  # the names of the default packs


def locate(model: PathLike) -> str:
    """A folder's absolute path, or else the name, id or hf:// address. A pack's folder always wins."""
    if (name := os.fspath(model)).startswith(hub.SCHEME):
        return name
    is_word = isinstance(model, str) and not os.path.dirname(name)
    return name if is_word and not os.path.exists(Path(name, MANIFEST)) else os.path.abspath(name)


def folder_of(located: str, whole: bool = True) -> Path | None:
    """None for a name or an id. `whole` is for a caller that will run the pack itself."""
    if located.startswith(hub.SCHEME):
        return hub.fetch(located, whole)
    return Path(located) if os.path.isabs(located) else None


def user_folders() -> list[str]:
    return [folder for folder in os.environ.get("BSQ_PACKS", "").split(os.pathsep) if folder]


def choose(packs: Sequence[P], operation: str, options: Options) -> P:
    """The pack for a call on an image, from a catalog's packs or a server's list. Shipped ones are first."""
    if options.model:
        return _named(packs, options.model)
    default = TOKENS if operation == "tokenize" or options.bits_per_token else CODEC
    return next(pack for pack in packs if pack.name == default)


def _named(packs: Sequence[P], model: str) -> P:
    found = [pack for pack in packs if pack.id == model]
    if not (found := found or [pack for pack in packs if pack.name == model]):
        raise _unknown(f"no pack is named {model[:80]!r}", packs)
    if len({pack.id for pack in found}) > 1:
        places = (f"{p.id} in {p.folder}" if isinstance(p, Pack) else p.id for p in found)
        raise InvalidArgument(
            f"the name {model!r} clashes between packs {' and '.join(places)}: give an id or a folder"
        )
    return found[0]


def _unknown(problem: str, packs: Sequence[P]) -> UnknownPack:
    known = ", ".join(f"{pack.name} ({pack.id})" for pack in packs)
    return UnknownPack(f"unknown pack: {problem}; at hand are {known}")


class Catalog:
    """Only `admit` and `open` take a path or an address, and a server calls neither."""

    def __init__(self, folders: Iterable[PathLike] = ()) -> None:
        """Each folder is a pack, or holds packs."""
        self.packs: list[Pack] = []
        self.unreadable: dict[str, Error] = {}  # by name: an error only for whoever asks
        self._admitted: dict[str, Pack] = {}  # by id. Their names mean nothing
        for folder in map(Path, (SHIPPED, *folders)):
            manifests = [*folder.glob(MANIFEST)] or sorted(folder.glob(f"[!.]*/{MANIFEST}"))
            if not manifests:
                raise UnknownPack(f"{folder} is not a pack, and holds none: it has no {MANIFEST}")
            for manifest in manifests:
                self._list(manifest.parent)

    def _list(self, folder: Path) -> None:
        try:
            pack = Pack(folder)
        except Error as error:
            self.unreadable[folder.resolve().name] = error
        else:
            if all((pack.id, pack.name) != (known.id, known.name) for known in self.packs):
                self.packs.append(pack)

    def admit(self, pack: Pack) -> None:
        self._admitted[pack.id] = pack

    def everything(self) -> list[Pack]:
        listed = {pack.id for pack in self.packs}
        return [*self.packs, *(p for p in self._admitted.copy().values() if p.id not in listed)]

    def open(self, model: PathLike) -> Pack:
        """By name, id, folder or address."""
        if not (folder := folder_of(name := locate(model))):
            return self.named(name)
        self.admit(pack := Pack(folder))
        return pack

    def named(self, model: str) -> Pack:
        """By name or by id."""
        if error := self.unreadable.get(model):
            raise type(error)(str(error))
        return self._admitted.get(model) or _named(self.packs, model)

    def for_image(self, operation: str, options: Options) -> Pack:
        return (
            self.named(options.model) if options.model else choose(self.packs, operation, options)
        )

    def for_proof(self) -> Pack:
        """A small one, to try a device with."""
        return choose(self.packs, "tokenize", Options())

    def for_file(self, pack_id: str) -> Pack:
        matches = (pack for pack in self.everything() if pack.id == pack_id)
        return self._first(f"the file needs pack {pack_id}", matches)

    def for_tokens(self, tokens: Tokens, model: str | None) -> Pack:
        """Several packs may share a tokenizer and differ in their priors: `model` then picks."""
        if model or not tokens.tokenizer:
            pack = self.named(model or kind_of(tokens).unnamed)
            if tokens.tokenizer not in (None, pack.tokenizer):
                raise InvalidArgument(
                    f"the tokens belong to tokenizer {tokens.tokenizer}, and pack {pack.name} has {pack.tokenizer}"
                )
            return pack
        matches = (pack for pack in self.everything() if pack.tokenizer == tokens.tokenizer)
        return self._first(f"the tokens need tokenizer {tokens.tokenizer}", matches)

    def _first(self, problem: str, matches: Iterable[Pack]) -> Pack:
        for pack in matches:
            return pack
        raise _unknown("; ".join([problem, *map(str, self.unreadable.values())]), self.everything())
