"""Time per pixel and working memory, from 6 to 200 megapixels."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import harness

from bsq_train.evaluation.report import table

# Pillow holds RGB in four bytes a pixel. That one copy is "the pixels themselves".
CALL = """
import json, sys, time, bsq
client, path = bsq.Client(device="cpu"), sys.argv[2]
began = time.perf_counter()
result = getattr(client, sys.argv[1])(path, **json.loads(sys.argv[3]))
open(path + ".time", "w").write(str(time.perf_counter() - began))
if sys.argv[1] == "compress":
    open(path + ".bsq", "wb").write(result)
"""
# Where four tiles meet, which is a box's worst place.
CALLS = (
    ("compress", {}),
    ("decompress", {}),
    ("decompress", {"box": [800, 800, 1312, 1312]}),
    ("decompress", {"max_side": 256}),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="a folder of PNG photographs")
    photo, rows = harness.load(parser.parse_args().large)[0], []
    with tempfile.TemporaryDirectory() as folder:
        for width, height in ((3000, 2000), (9500, 6320), (16320, 12240)):
            path, pixels = Path(folder, "photo.jpg"), width * height
            path.write_bytes(
                harness.file_of(harness.mirrored(photo, width, height), "JPEG", quality=90)
            )
            for operation, options in CALLS:
                source = f"{path}" if operation == "compress" else f"{path}.bsq"
                _, peak = harness.run_measured(
                    sys.executable, "-c", CALL, operation, source, json.dumps(options)
                )
                seconds, held = (
                    float(Path(f"{source}.time").read_text()),
                    0 if options else 4 * pixels / 1e6,
                )
                rows.append(
                    (
                        f"{pixels / 1e6:.0f} MP",
                        " ".join([operation, *options]),
                        f"{seconds:.2f}",
                        f"{peak - held:.0f}",
                    )
                )
    print(table(["image", "call", "seconds", "peak beyond the pixels, MB"], rows))


if __name__ == "__main__":
    main()
