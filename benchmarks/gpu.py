"""The rates that a GPU changes. `speed.py` includes them, and `prove_gpu.py` prints them alone."""

from collections.abc import Iterator
from itertools import cycle, islice

import harness
import numpy as np
import skimage.data
from harness import best_time, file_of

import bsq
from bsq_runtime.networks.cuda import open_gpu
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.packs.catalog import Catalog

BATCH = {"cuda": 64, "cpu": 1}
NETWORKS = "tokenize + detokenize networks, a batch at 256x256, against the ViT"
SERVED = {
    "256x256 files tokenized through gRPC": ("tokenize", 256, 256),
    "768x512 files compressed through gRPC": ("compress", 768, 512),
}


def samples() -> list[np.ndarray]:
    sources = (skimage.data.astronaut, skimage.data.coffee, skimage.data.chelsea)
    return [harness.mirrored(source(), 768, 512) for source in sources]


def agreement(photos: list[np.ndarray], device: str) -> Iterator[tuple[str, str]]:
    ours, theirs = bsq.Client(device=device), bsq.Client(device="cpu")
    for bits in (18, 36):
        differing = [ours.tokenize(p, bits).ids != theirs.tokenize(p, bits).ids for p in photos]
        yield f"{bits}-bit ids that differ from the CPU's", f"{np.mean(differing):.3%}"


def against_the_vit(photos: list[np.ndarray], device: str, seconds: float) -> str:
    import peers  # it loads torch, which the other rows do without

    batch, pack = BATCH[device], Catalog().named("tokens")
    runner = open_gpu(device, pack) or Sessions()
    squares = np.stack([pixels[:256, :256] for pixels in islice(cycle(photos), batch)])

    def there_and_back() -> None:
        signs = runner.run(pack, "encoder.onnx", {"pixels": squares})["latent"] > 0
        runner.run(
            pack, "decoder.onnx", {"values": signs.astype(np.int16), "setting": np.array([0])}
        )

    theirs, ours = (best_time(f, seconds / 3) for f in (peers.vit(batch, device), there_and_back))
    return f"{theirs / ours:.1f}x as fast: {ours * 1e3:.1f} ms for {batch}"


def served(name: str, address: str, photos: list[np.ndarray], device: str, seconds: float) -> str:
    operation, *size = SERVED[name]
    files = [file_of(harness.mirrored(pixels, *size), "JPEG", quality=95) for pixels in photos]
    with bsq.Client(address) as remote:
        window = max(4, BATCH[device])
        results = remote.map(getattr(remote, operation), cycle(files), window=window)
        return f"{harness.rate(results, seconds):,.0f} a second"


def rows(photos: list[np.ndarray], device: str, seconds: float = 10) -> Iterator[tuple[str, str]]:
    """With "cpu", the same steps on a smaller scale."""
    if device != "cpu" and not open_gpu(device, Catalog().named("tokens")):
        yield from ((f"GPU: {name}", "unmeasured: no GPU") for name in (NETWORKS, *SERVED))
        return
    device, label = ("cpu", "CPU") if device == "cpu" else ("cuda", "GPU")
    yield f"{label}: {NETWORKS}", against_the_vit(photos, device, seconds)
    with harness.server(f"--device={device}") as (address, _):
        for name in SERVED:
            yield f"{label}: {name}", served(name, address, photos, device, seconds)
