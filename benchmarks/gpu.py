"""The rates that a GPU changes. `speed.py` includes them, and `prove_gpu.py` prints them alone."""

from collections.abc import Iterator
from itertools import cycle, islice

import harness
import numpy as np
import peers
from harness import best_time, file_of

import bsq
from bsq_runtime.networks.cuda import open_gpu
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.packs.catalog import Catalog


def rows(photos: list[np.ndarray], device: str, seconds: float = 10) -> Iterator[tuple[str, str]]:
    """With "cpu", the same steps on a smaller scale."""
    batch, pack = 1 if device == "cpu" else 64, Catalog().named("tokens")
    names = (
        f"tokenize + detokenize networks, {batch} at 256x256, against the ViT",
        "256x256 files tokenized through gRPC",
        "768x512 files compressed through gRPC",
    )
    if not (runner := Sessions() if device == "cpu" else open_gpu(device, pack)):
        yield from ((f"GPU: {name}", "unmeasured: no GPU") for name in names)
        return
    device, label = ("cpu", "CPU") if device == "cpu" else ("cuda", "GPU")
    squares = np.stack([pixels[:256, :256] for pixels in islice(cycle(photos), batch)])

    def there_and_back() -> None:
        signs = runner.run(pack, "encoder.onnx", {"pixels": squares})["latent"] > 0
        runner.run(
            pack, "decoder.onnx", {"values": signs.astype(np.int16), "setting": np.array([0])}
        )

    theirs, ours = (best_time(f, seconds / 3) for f in (peers.vit(batch, device), there_and_back))
    yield f"{label}: {names[0]}", f"{theirs / ours:.0f}x as fast"
    with harness.server(f"--device={device}") as (address, _):
        remote = bsq.Client(address)
        for name, method, images in (
            (names[1], remote.tokenize, squares),
            (names[2], remote.compress, photos),
        ):
            files = [file_of(pixels, "JPEG", quality=95) for pixels in images]
            rate = harness.rate(remote.map(method, cycle(files), window=max(4, batch)), seconds)
            yield f"{label}: {name}", f"{rate:,.0f} a second"
