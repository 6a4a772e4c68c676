"""LPIPS (Zhang et al., 2018) on VGG-16: a distance between images that follows human judgement.

The backbone is downloaded once from Hugging Face. `lpips_heads.safetensors` holds the five linear
heads of github.com/richzhang/PerceptualSimilarity, version 0.1; see NOTICE for their licence.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # convolutions, by index


class Lpips(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.dtype, self.stages = dtype, nn.ModuleList()
        with safe_open(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"), "pt") as weights:
            for indices in _STAGES:
                stage = nn.Sequential(nn.MaxPool2d(2)) if self.stages else nn.Sequential()
                for index in indices:
                    state = {
                        k: weights.get_tensor(f"features.{index}.{k}") for k in ("weight", "bias")
                    }
                    layer = nn.Conv2d(state["weight"].shape[1], len(state["bias"]), 3, padding=1)
                    layer.load_state_dict(state)
                    stage.extend(nn.Sequential(layer, nn.ReLU(inplace=True)))
                self.stages.append(stage.to(dtype))
        heads = load_file(Path(__file__).with_name("lpips_heads.safetensors"))
        self.heads = nn.ParameterList(heads[str(stage)] for stage in range(len(_STAGES)))
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1) - 0.5)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.requires_grad_(False)

    def features(self, images: Tensor) -> list[Tensor]:
        """Unit-length feature vectors of images in [-0.5, 0.5], channels last, per stage."""
        x = ((images - self.mean) / self.deviation).to(
            self.dtype, memory_format=torch.channels_last
        )
        return [
            F.normalize((x := stage(x)).permute(0, 2, 3, 1).float(), dim=-1)
            for stage in self.stages
        ]

    def distance(self, first: list[Tensor], second: list[Tensor]) -> Tensor:
        stages = zip(first, second, self.heads, strict=True)
        return torch.stack([(a - b).square().mean((1, 2)) @ head for a, b, head in stages]).sum(0)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.distance(self.features(first), self.features(second))
