"""Reads a ViT's safetensors file from timm or transformers, and renames its tensors to ours."""

import json
import math
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.splits import Array

# Our name, timm's name and transformers' name. Several names in one entry are concatenated.
_TENSORS = [
    ("class_token", "cls_token", "embeddings.cls_token"),
    ("positions", "pos_embed", "embeddings.position_embeddings"),
]
_LAYERS = [
    ("patches", "patch_embed.proj", "embeddings.patch_embeddings.projection"),
    ("norm", "norm", "layernorm"),
]
_BLOCK = [
    ("attention_norm", "norm1", "layernorm_before"),
    ("qkv", "attn.qkv", " ".join(f"attention.attention.{p}" for p in ("query", "key", "value"))),
    ("out", "attn.proj", "attention.output.dense"),
    ("mlp_norm", "norm2", "layernorm_after"),
    ("widen", "mlp.fc1", "intermediate.dense"),
    ("narrow", "mlp.fc2", "output.dense"),
]
_HEADS = ("head.", "classifier.", "pooler.")


def read_vit(
    file: Path, config_file: Path | None, name: str
) -> tuple[dict[str, Array], dict[str, int]]:
    """Returns every tensor except the head's, and the model arguments that they require."""
    try:
        given = {key.removeprefix("vit."): array for key, array in load_file(file).items()}
        config = dict(json.loads(config_file.read_bytes())) if config_file else {}
    except (SafetensorError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not a readable model in 32 or 16-bit floats: {error}"
        ) from None
    timm = "cls_token" in given
    layers = sum(key.endswith(("norm1.weight", "layernorm_before.weight")) for key in given)
    names = _tensor_names(layers, timm)
    needed = {key for keys in names.values() for key in keys}
    if odd := sorted(needed ^ {key for key in given if not key.startswith(_HEADS)}):
        has = "lacks" if odd[0] in needed else "has"
        raise InputError(f"{name} is not a plain ViT of timm or transformers: it {has} {odd[0]}")
    arrays = {
        ours: np.concatenate([given[key] for key in keys], dtype=np.float32)
        for ours, keys in names.items()
    }
    # These variants would load into our ViT, but compute something else.
    for key, plain in (("hidden_act", "gelu"), ("global_pool", "token")):
        if config.get(key, plain) != plain:
            raise InputError(f"{name} is not a plain ViT: its {key} is {config[key]}, not {plain}")
    patches = arrays["positions"].shape[1] - 1
    if math.isqrt(patches) ** 2 != patches:
        raise InputError(
            f"{name} is not a plain ViT: its positions are not a square grid plus a class token"
        )
    arrays["norm_eps"] = np.array(config.get("layer_norm_eps", 1e-6 if timm else 1e-12), float)
    width, _, patch, _ = arrays["patches.weight"].shape
    # timm does not record the number of attention heads. In its plain ViTs, each is 64 wide.
    heads = config.get("num_attention_heads", width // 64)
    return arrays, {"patch": patch, "width": width, "heads": heads, "layers": layers}


def _tensor_names(layers: int, timm: bool) -> dict[str, list[str]]:
    column, blocks = (1, "blocks") if timm else (2, "encoder.layer")
    modules = {row[0]: [row[column]] for row in _LAYERS} | {
        f"blocks.{n}.{row[0]}": [f"{blocks}.{n}.{part}" for part in row[column].split()]
        for n in range(layers)
        for row in _BLOCK
    }
    return {row[0]: [row[column]] for row in _TENSORS} | {
        f"{ours}.{kind}": [f"{part}.{kind}" for part in theirs]
        for ours, theirs in modules.items()
        for kind in ("weight", "bias")
    }
