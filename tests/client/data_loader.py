"""Run by a test: clients that their parent has already used, inside DataLoader workers."""

import sys

import numpy as np
from torch.utils.data import DataLoader

import bsq


class Images:
    def __init__(self, *clients):
        self.clients = clients

    def __len__(self):
        return 4

    def __getitem__(self, index):
        pixels = np.full((128, 128, 3), 60 * index, np.uint8)
        return np.stack([client.tokenize(pixels).ids for client in self.clients])


if __name__ == "__main__":
    images = Images(bsq.Client(threads=2, device="cpu"), bsq.Client(sys.argv[1]))
    expected = np.stack([images[index] for index in range(4)])
    for method, count in (("fork", 2), ("spawn", 1)):
        batches = DataLoader(images, num_workers=count, multiprocessing_context=method, timeout=90)
        assert np.array_equal(np.concatenate(list(batches)), expected)
        assert np.array_equal(images[0], expected[0])
        print(method)
