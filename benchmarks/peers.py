"""The learned peers, with untrained weights: only their time counts."""

import io
import warnings
from collections.abc import Callable
from itertools import pairwise

import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

N, M = 128, 192


class GDN(nn.Conv2d):
    def __init__(self, inverse: bool) -> None:
        super().__init__(N, N, 1)
        self.inverse = inverse
        for parameter in self.parameters():
            parameter.data = parameter.data.abs() + 1e-3

    def forward(self, x: Tensor) -> Tensor:
        norm = super().forward(x * x).sqrt()
        return x * norm if self.inverse else x / norm


def hyperprior(synthesis: bool, threads: int) -> Callable[[], object]:
    """One of the scale hyperprior's two main networks (Ballé et al., 2018), on a 768x512 image."""
    widths, layers = (M, N, N, N, 3) if synthesis else (3, N, N, N, M), list[nn.Module]()
    for n_in, n_out in pairwise(widths):
        convolution = (
            nn.ConvTranspose2d(n_in, n_out, 5, 2, 2, 1)
            if synthesis
            else nn.Conv2d(n_in, n_out, 5, 2, 2)
        )
        layers += [convolution, GDN(synthesis)]
    x = torch.randn(1, M, 32, 48) if synthesis else torch.rand(1, 3, 512, 768)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            nn.Sequential(*layers[:-1]), (x,), file := io.BytesIO(), input_names=["x"], dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x.numpy()})


def vit(batch: int, device: str) -> Callable[[], object]:
    """An autoencoder of BSQ-ViT's shape, on 256x256 images: fp32 on the CPU, bf16 on a GPU."""

    def side() -> list[nn.Module]:
        return [
            nn.TransformerEncoderLayer(768, 12, 3072, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(12)
        ]

    encoder = nn.Sequential(nn.Linear(192, 768), *side(), nn.Linear(768, 18))
    decoder = nn.Sequential(nn.Linear(18, 768), *side(), nn.Linear(768, 192))
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    nn.ModuleList([encoder, decoder]).eval().to(device, dtype)
    images = torch.rand(batch, 3, 256, 256, dtype=dtype)

    @torch.inference_mode()
    def there_and_back() -> Tensor:
        patches = F.pixel_unshuffle(images.to(device), 8).flatten(2).mT
        return decoder(encoder(patches).sign() / 18**0.5).cpu()

    return there_and_back
