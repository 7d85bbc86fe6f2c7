"""Pretrained ViTs, from the Hugging Face hub and from folders."""

import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

from harness.tasks import plan_in, task_in
from seedsweep_core.catalogue import catalogue
from seedsweep_core.errors import InputError

GOOGLE = "google/vit-base-patch16-224"


@pytest.fixture
def folder(shared, tmp_path):
    for file in sorted((shared / "data/flowers-sample").glob("*/*.jpg"))[::10]:
        (tmp_path / "flowers" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "flowers" / file.parent.name)
    yield tmp_path
    shutil.rmtree(tmp_path)  # Weights are large.


def vit(size="tiny", **params):
    return {"model": f"vit-{size}16", "dataset": "flowers", "params": params}


def default_file(model, name="model.safetensors"):
    repository, revision = catalogue().models[model].pretrained.weights.split("@")
    return hf_hub_download(repository, name, revision=revision)


def with_head(order, file, head):
    """Our model as a trainer builds it, but with the hub model's head for the fresh one."""
    module, theirs = order.factory(classes=1000).eval(), load_file(file)
    module.head.load_state_dict(
        {k: torch.tensor(theirs[f"{head}.{k}"]) for k in ("weight", "bias")}
    )
    return module


def images(order, count):
    return torch.from_numpy(order.arrays["inputs"][:count]) / 127.5 - 1


@torch.no_grad()
def test_vit_b16_gives_the_hub_models_logits(folder):
    from transformers import ViTForImageClassification

    order = task_in(folder, vit("b", weights=GOOGLE))
    ours = with_head(order, hf_hub_download(GOOGLE, "model.safetensors"), "classifier")
    theirs = ViTForImageClassification.from_pretrained(GOOGLE).eval()
    x = images(order, 2)
    torch.testing.assert_close(ours(x), theirs(x).logits, rtol=0, atol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("size", ["tiny", "s", "b"])
def test_the_default_weights_give_the_logits_of_torchs_own_encoder(size, folder):
    order, file = task_in(folder, vit(size, pretrained=True)), default_file(f"vit-{size}16")
    given = {name: torch.tensor(array) for name, array in load_file(file).items()}
    width, x, functional = len(given["norm.bias"]), images(order, 1), torch.nn.functional

    def layer(name):
        return given[f"{name}.weight"], given[f"{name}.bias"]

    patches = functional.conv2d(x, *layer("patch_embed.proj"), stride=16).flatten(2).mT
    tokens = torch.cat([given["cls_token"], patches], 1) + given["pos_embed"]
    block = torch.nn.TransformerEncoderLayer(
        width, width // 64, 4 * width, 0, "gelu", 1e-6, batch_first=True, norm_first=True
    )
    names = {"self_attn.in_proj_": "attn.qkv", "self_attn.out_proj.": "attn.proj"}
    names |= {"linear1.": "mlp.fc1", "linear2.": "mlp.fc2", "norm1.": "norm1", "norm2.": "norm2"}
    for n in range(12):
        kinds = [(torchs, timms, k) for torchs, timms in names.items() for k in ("weight", "bias")]
        block.load_state_dict({a + k: given[f"blocks.{n}.{b}.{k}"] for a, b, k in kinds})
        tokens = block(tokens)
    summary = functional.layer_norm(tokens[:, 0], [width], *layer("norm"), 1e-6)
    expected = functional.linear(summary, *layer("head"))
    torch.testing.assert_close(with_head(order, file, "head")(x), expected, rtol=0, atol=1e-3)


def test_a_seed_changes_only_the_head_and_training_leaves_the_weights_alone(folder):
    grey = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
    np.savez(folder / "grey.npz", x=grey, y=np.arange(20) % 2)
    order = task_in(folder, vit(pretrained=True) | {"dataset": "grey.npz"})
    assert (order.recipe.optimizer, order.recipe.lr, order.recipe.epochs) == ("sgd", 0.001, 50)
    first = order.factory()
    before = {name: tensor.clone() for name, tensor in first.state_dict().items()}
    first(torch.randn(1, 1, 28, 28)).square().sum().backward()
    torch.optim.SGD(first.parameters(), 1).step()
    second = order.factory().state_dict()
    assert [name for name in second if not torch.equal(second[name], before[name])] == [
        "head.weight"
    ]


@pytest.fixture
def own(folder):
    (folder / "weights").mkdir()
    for name in ("model.safetensors", "config.json"):
        shutil.copyfile(default_file("vit-tiny16", name), folder / "weights" / name)
    return folder / "weights"


def test_weights_count_by_their_values_and_are_staged_once(folder, own, monkeypatch):
    def fingerprint(**params):
        return plan_in(folder, vit(**params)).experiments[0].fingerprint

    dry = plan_in(folder, vit(pretrained=True), stage=False).experiments[0]
    assert dry.ingredients["pending"].startswith("timm/vit_tiny")
    from_hub = fingerprint(pretrained=True)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert fingerprint(pretrained=True) == fingerprint(weights="weights") == from_hub
    assert fingerprint(pretrained=False, weights="weights") == fingerprint() != from_hub
    arrays = load_file(own / "model.safetensors")
    save_file(arrays | {"norm.bias": arrays["norm.bias"] + 1}, own / "model.safetensors")
    assert fingerprint(weights="weights") != from_hub


def test_weights_that_do_not_fit_are_refused(folder, own):
    def refused(message, size="tiny", **params):
        with pytest.raises(InputError, match=rf"params\.weights: .*{message}"):
            plan_in(folder, vit(size, **{"weights": "weights"} | params))

    file = own / "model.safetensors"
    refused("has width 192, and vit-s16 has 384", "s")
    refused("cannot find nowhere", weights="nowhere")
    (own / "config.json").write_text(json.dumps({"global_pool": "avg"}))
    refused("its global_pool is avg")
    save_file(load_file(file) | {"norm_pre.bias": np.ones(192)}, file)
    refused("not a plain ViT .* has norm_pre.bias")
    file.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    refused("not a readable model")
    file.rename(own / "pytorch_model.bin")
    refused("Pickled weights .* can run code")
