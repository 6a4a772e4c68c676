"""Time per pixel and working memory, from 6 to 200 megapixels."""

import argparse
import sys
import tempfile
from pathlib import Path

import harness

from bsq_train.evaluation.report import table

# Pillow holds RGB in four bytes a pixel. That one copy is "the pixels themselves".
CALL = """
import sys, time, bsq
client, path = bsq.Client(device="cpu"), sys.argv[2]
began = time.perf_counter()
result = getattr(client, sys.argv[1])(path)
open(path + ".time", "w").write(str(time.perf_counter() - began))
if sys.argv[1] == "compress":
    open(path + ".bsq", "wb").write(result)
"""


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
            for operation, source in (("compress", f"{path}"), ("decompress", f"{path}.bsq")):
                _, peak = harness.run_measured(sys.executable, "-c", CALL, operation, source)
                seconds = float(Path(f"{source}.time").read_text())
                rows.append(
                    (
                        f"{pixels / 1e6:.0f} MP",
                        operation,
                        f"{1e9 * seconds / pixels:.0f}",
                        f"{peak - 4 * pixels / 1e6:.0f}",
                    )
                )
    print(table(["image", "call", "ms a megapixel", "peak beyond the pixels, MB"], rows))


if __name__ == "__main__":
    main()
