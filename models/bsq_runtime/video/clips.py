"""One run of a clip's frames to tokens and back. A run is tokenized alone."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.media.picture import Picture
from bsq_runtime.stills.decode import assemble
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.tokens import Tokens


def tokenize_run(line: Pipeline, frames: NDArray[np.uint8], setting: int) -> Tokens:
    """`frames` is (count, height, width, 3)."""
    each = [line.tokenize(Picture(Image.fromarray(frame), "RGB"), setting) for frame in frames]
    return replace(each[0], values=np.stack([tokens.values for tokens in each]))


def detokenize_run(line: Pipeline, tokens: Tokens, setting: int) -> NDArray[np.uint8]:
    pieces = (line.detokenize(replace(tokens, values=values), setting) for values in tokens.values)
    return np.stack([np.asarray(assemble(each, (0, 0, *line.size), "RGB")) for each in pieces])
