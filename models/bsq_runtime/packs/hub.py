"""Packs on the Hugging Face Hub: hf://ORG/REPO, or hf://ORG/REPO@REVISION."""

from functools import cache
from pathlib import Path

from bsq_runtime.errors import UnknownPack
from bsq_runtime.packs.manifest import MANIFEST

SCHEME = "hf://"


@cache
def fetch(address: str, whole: bool = True) -> Path:
    """Its folder in the Hub client's cache. The manifest alone is enough to name it to a server."""
    from huggingface_hub import snapshot_download

    repository, _, revision = address.removeprefix(SCHEME).partition("@")
    wanted = [MANIFEST, "*.onnx", "tables.npz"] if whole else [MANIFEST]
    try:
        folder = snapshot_download(
            repository, revision=revision or None, allow_patterns=wanted, ignore_patterns="*/*"
        )
    except Exception as error:  # the client's own classes, httpx's and the system's
        raise UnknownPack(f"cannot fetch {address}: {' '.join(str(error).split())}") from error
    if not Path(folder, MANIFEST).is_file():
        raise UnknownPack(f"{address} is not a pack: it has no {MANIFEST}")
    return Path(folder)
