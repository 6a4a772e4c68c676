"""Train a toy generator on a token dataset, and decode what it samples.

    bsq dataset tokenize photos -o tokens --resize 64 --crop 64
    python examples/toy_generator.py tokens samples.png

A GRU reads the tokens in order and predicts the next one's bits. It shows the plumbing; do not
expect pictures of anything.
"""

import argparse
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader

from bsq.dataset import Reader
from bsq_train.quantizers.codes import pack_bits, unpack_signs


class Generator(nn.Module):
    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits, self.memory, self.head = (
            bits,
            nn.GRU(bits, 256, batch_first=True),
            nn.Linear(256, bits),
        )

    def loss(self, ids: Tensor) -> Tensor:
        signs = unpack_signs(ids.flatten(1), self.bits)  # (batch, tokens, bits)
        logits = self.head(self.memory(F.pad(signs, (0, 0, 1, -1)))[0])
        return F.binary_cross_entropy_with_logits(logits, (signs + 1) / 2)

    @torch.no_grad()
    def sample(self, count: int, rows: int, columns: int) -> Tensor:
        signs, state, ids = torch.zeros(count, 1, self.bits), None, []
        for _ in range(rows * columns):
            out, state = self.memory(signs, state)
            signs = 2 * torch.bernoulli(self.head(out).sigmoid()) - 1
            ids.append(pack_bits(signs > 0))
        return torch.cat(ids, 1).view(count, rows, columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("picture")
    parser.add_argument("--steps", type=int, default=500)
    arguments = parser.parse_args()

    reader = Reader(arguments.dataset)
    model = Generator(reader.settings["bits_per_token"])
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    epochs = (
        DataLoader(reader, 32, sampler=reader.shuffled(seed)) for seed in range(arguments.steps)
    )
    for step, batch in enumerate(
        islice((batch for epoch in epochs for batch in epoch), arguments.steps)
    ):
        optimizer.zero_grad()
        (loss := model.loss(batch["tokens"])).backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: {loss.item():.3f} nats a bit")

    samples = model.sample(8, *reader[0]["tokens"].shape).numpy()
    pictures = [reader.client.detokenize(reader.to_tokens(ids)) for ids in samples]
    Image.fromarray(np.hstack(pictures)).save(arguments.picture)


if __name__ == "__main__":
    main()
