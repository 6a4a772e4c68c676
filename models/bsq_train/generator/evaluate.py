"""`bsq-train generator eval`: how near samples are to the data as a whole, and to any one picture."""

import argparse
from itertools import islice

import torch
from torch import Tensor

from bsq_runtime.errors import InvalidArgument
from bsq_train.evaluation.dinov2 import Dinov2, frechet_distance
from bsq_train.generator.data import examples, open_dataset, to_code, to_tokens
from bsq_train.generator.sampling import Manner, open_sampler


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    if arguments.count < 2:
        raise InvalidArgument("-n must be at least 2")
    manner = Manner.asked(arguments)
    sampler, sources = open_sampler(arguments.generator, arguments.model, manner, device)
    design, client = sampler.network.design, sampler.client
    reader = open_dataset(arguments.dataset or sources["dataset"], client, design.tokenizer)
    rows = [ids for ids, _ in islice(examples(reader, design, 0, epochs=1), 2 * arguments.count)]
    if (count := len(rows) // 2) < 2:
        raise InvalidArgument("the dataset needs at least four pictures of the generator's size")
    network = Dinov2(device)
    real = network.summaries(map(client.detokenize, to_tokens(to_code(rows, design), design)))
    reference, others = real[:count], real[count : 2 * count]
    made = network.summaries(sampler.pictures(count, None, arguments.seed))
    figures = {
        "Fréchet distance on DINOv2's features": frechet_distance,
        "mean distance to the nearest reference picture": _nearest,
    }
    print(f"{count} samples, against {count} pictures of the dataset as decoded from their tokens")
    for name, measure in figures.items():
        ours, floor = (measure(features, reference) for features in (made, others))
        print(f"{name}: {ours:.1f} ({floor:.1f} for {count} other pictures of the dataset)")


def _nearest(features: Tensor, reference: Tensor) -> float:
    return (
        torch.cat([torch.cdist(p, reference).amin(1) for p in features.split(1024)]).mean().item()
    )
