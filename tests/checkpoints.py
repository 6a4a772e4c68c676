"""Checkpoints with random weights, laid out as BSQ-ViT's and Infinity's are."""

import argparse

import torch


def random_weights(shapes):
    random = torch.Generator().manual_seed(0)

    def weight(name, shape):
        noise = torch.randn(shape, generator=random)
        gain = len(shape) == 1 and name.endswith("weight")
        return noise * noise[0].numel() ** -0.5 if len(shape) > 1 else 0.1 * noise + gain

    return {name: weight(name, tuple(shape)) for name, shape in shapes.items()}


def layers(**weights):
    """Each weight with its bias. `__` stands for a dot."""
    named = {name.replace("__", "."): shape for name, shape in weights.items()}
    return {f"{n}.weight": s for n, s in named.items()} | {
        f"{n}.bias": s[:1] for n, s in named.items()
    }


def vit_checkpoint(weights, **options):
    params = {
        "vitconfig": options,
        "dvitconfig": "${model.params.vitconfig}",
        "post_q_l2_norm": True,
    }
    return {
        "state_dict": {f"module.{name}": tensor for name, tensor in weights.items()},
        "ema_state_dict": None,
        "config": {"model": {"params": params}},
        "args": argparse.Namespace(use_ema=False),
    }


def small_vit(bits=10, patch=4, side=6, width=24, frames=1, **options):
    shapes = layers(
        encoder__conv1=(width, 3 * patch**2),
        quant_embed=(bits, width),
        post_quant_embed=(width, bits),
        decoder__conv_out=(3 * patch**2, width),
    )
    for name in ("encoder", "decoder"):
        block = layers(
            ln_1=(width,),
            ln_2=(width,),
            attn__out_proj=(width, width),
            mlp__c_fc=(2 * width, width),
            mlp__c_proj=(width, 2 * width),
        ) | {"attn.in_proj_weight": (3 * width, width), "attn.in_proj_bias": (3 * width,)}
        own = {
            f"transformer.resblocks.0.{k}": s for k, s in (block | {"ls_1.gamma": (width,)}).items()
        }
        own |= layers(ln_post=(width,)) | {"positional_embedding": (side**2, width)}
        own |= {"temporal_positional_embedding": (frames, width)} if frames > 1 else {}
        shapes |= {f"{name}.{key}": shape for key, shape in own.items()}
    return vit_checkpoint(random_weights(shapes), image_size=patch * side, heads=3, **options)


def small_infinity(bits=14, width=32, levels=3):
    shapes, square = {}, (width, width, 3, 3)
    block = layers(
        norm1__norm=(width,), conv1__conv=square, norm2__norm=(width,), conv2__conv=square
    )
    for name, way, n_in, n_out in (("encoder", "down", 3, bits), ("decoder", "up", bits, 3)):
        own = layers(
            conv_in__conv=(width, n_in, 3, 3),
            norm_out__norm=(width,),
            conv_out__conv=(n_out, width, 3, 3),
        )
        for place in ("mid.block_1", "mid.block_2", *(f"{way}.{n}.block.0" for n in range(levels))):
            own |= {f"{place}.{key}": shape for key, shape in block.items()}
        for level in range(way == "up", levels - (way == "down")):
            own |= layers(**{f"{way}.{level}.{way}sample.conv.conv": square})
        shapes |= {f"{name}.{key}": shape for key, shape in own.items()}
    return {"vae": random_weights(shapes)}
