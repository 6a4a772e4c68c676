"""Run by a test: a client that its parent has already used, inside DataLoader workers."""

import sys

import numpy as np
from torch.utils.data import DataLoader

import bsq


class Images:
    def __init__(self, client):
        self.client = client

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.client.tokenize(np.full((128, 128, 3), 60 * index, np.uint8)).ids


if __name__ == "__main__":
    images = Images(bsq.Client(sys.argv[1:], threads=2, device="cpu"))
    expected = np.stack([images[index] for index in range(4)])
    for method in ("fork", "spawn"):
        batches = DataLoader(images, num_workers=2, multiprocessing_context=method, timeout=90)
        assert np.array_equal(np.concatenate(list(batches)), expected)
        assert np.array_equal(images[0], expected[0])
        print(method)
