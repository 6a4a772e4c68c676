"""`bsq-train generator sample`: new pictures, or one picture with its holes filled."""

import argparse
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import refuse_existing, write_atomically
from bsq_runtime.media.parts import to_info
from bsq_runtime.media.reading import read_picture
from bsq_runtime.media.writing import image_file
from bsq_train.generator.inpainting import inpaint
from bsq_train.generator.sampling import Manner, Sampler, open_sampler, random_for


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    if bool(arguments.inpaint) != bool(arguments.mask):
        raise InvalidArgument("--inpaint and --mask go together")
    count = (1 if arguments.inpaint else 16) if arguments.count is None else arguments.count
    if not 1 <= count <= 10**6:
        raise InvalidArgument("-n must be from 1 to 1,000,000")
    manner = Manner.asked(arguments, bool(arguments.inpaint))
    sampler, _ = open_sampler(arguments.generator, arguments.model, manner, device)
    label = sampler.network.no_label
    if arguments.label is not None:
        label = sampler.network.design.number_of(arguments.label)
    start = f"{arguments.inpaint.stem}-" if arguments.inpaint else ""
    start += "" if arguments.label is None else f"label{label}-"
    paths = [arguments.output / f"{start}seed{arguments.seed}-{n:05}.png" for n in range(count)]
    for path in () if arguments.force else paths:
        refuse_existing(path)
    if arguments.inpaint:
        pictures = _repairs(sampler, arguments, count, label)
    else:
        pictures = sampler.pictures(count, arguments.label, arguments.seed)
    for path, picture in zip(tqdm(paths, unit=" pictures", disable=None), pictures, strict=True):
        with write_atomically(path, arguments.force) as file:
            file.write(image_file(picture, "png", None)[0])


def _repairs(
    sampler: Sampler, arguments: argparse.Namespace, count: int, label: int
) -> Iterator[Image.Image]:
    """They keep the picture's own numbers, transparency and colour profile."""
    picture, marks = read_picture(arguments.inpaint), read_picture(arguments.mask)
    if marks.size != picture.size:
        sizes = ("{}x{}".format(*each.size) for each in (marks, picture))
        raise InvalidArgument("the mask is {}, and the picture {}".format(*sizes))
    grey, opacity = np.asarray(marks.whole().convert("LA")).transpose(2, 0, 1)
    if not (mask := (grey > 127) & (opacity > 127)).any():
        raise InvalidArgument("the mask marks nothing: paint the part to fill in opaque white")
    original = picture.whole()
    for number in range(count):
        random = random_for(arguments.seed, number)
        filled = inpaint(sampler, np.array(original.convert("RGB")), mask, label, random)
        result = Image.composite(
            Image.fromarray(filled).convert(original.mode), original, Image.fromarray(mask)
        )
        result.info = to_info(picture.parts, picture.mode)
        yield result
