"""Each architecture and file type gives transformers' logits and tokens."""

import numpy as np
import pytest
import torch

from cldnn import llm
from support import assert_close
from support.blocks import QUANTIZED
from support.language_models import (
    VOCABULARY,
    edit_json,
    greedy_tokens,
    kl_divergence,
    logits_of,
    random_model,
    save_folder,
    save_gguf,
)

IDS = np.random.default_rng(0).integers(0, VOCABULARY, 37).tolist()
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
MODELS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 5e5}}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}}),
    "odd sizes": ("llama", {"hidden_size": 60, "intermediate_size": 77, "head_dim": 10}),
    "mistral": ("mistral", {"sliding_window": 9, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", {}),
    "yarn": ("qwen2", {"rope_parameters": YARN}),
    "some windows": ("qwen2", {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
}
WIDE = {"hidden_size": 256, "intermediate_size": 256}
"""The K types have blocks of 256."""


def model_of(name, **more):
    architecture, settings = MODELS[name]
    return random_model(architecture, **(settings | more))


def check(loaded, model, tokens=6):
    assert_close(loaded.logits(IDS), logits_of(model, IDS), 1e-4)
    assert list(loaded.generate(IDS, tokens)) == greedy_tokens(model, IDS, tokens)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.cases(4)
def test_a_folder_on_the_reference(name, tmp_path):
    model = model_of(name)
    check(llm.load(save_folder(model, tmp_path), "reference"), model)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.cases(3)
def test_a_folder_on_the_device(name, tmp_path, engine, request):
    if name not in ("qwen3", "mistral"):
        request.getfixturevalue("only_thorough")
    model = model_of(name)
    check(llm.load(save_folder(model, tmp_path), engine), model, tokens=128)


@pytest.mark.parametrize("name", ["llama", "llama3", "biases", "qwen2", "qwen3", "smollm3"])
def test_a_gguf_file(name, tmp_path):
    model = model_of(name)
    check(llm.load(save_gguf(model, tmp_path / "model.gguf"), "reference"), model)


def test_shards_and_parts(tmp_path):
    model = model_of("qwen2")
    check(llm.load(save_folder(model, tmp_path / "shards", max_shard_size="100KB"), "reference"), model)
    save_gguf(model, tmp_path / "model.gguf", split_max_tensors=10)
    assert len([*tmp_path.glob("shards/*.safetensors")]) > 2 < len([*tmp_path.glob("*.gguf")])
    for source in tmp_path, max(tmp_path.glob("*.gguf")):
        check(llm.load(source, "reference"), model)


def test_a_config_as_transformers_4_wrote_it(tmp_path):
    model = model_of("llama3")
    save_folder(model, tmp_path)
    edit_json(tmp_path / "config.json", rope_parameters=None, rope_scaling=LLAMA3, rope_theta=5e5)
    check(llm.load(tmp_path, "reference"), model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.cases(1)
def test_narrow_weights_have_f32_arithmetic(dtype, tmp_path, engine, request):
    if dtype == torch.float16:
        request.getfixturevalue("only_thorough")
    model = model_of("llama")
    frequencies = model.model.rotary_emb.inv_freq
    save_folder(model.to(dtype), tmp_path)
    model.float().model.rotary_emb.inv_freq = frequencies
    check(llm.load(tmp_path, engine), model)


@pytest.mark.parametrize("type", ["F16", "BF16", *QUANTIZED])
@pytest.mark.cases(7)
def test_each_gguf_type_is_near_its_values_in_f32(type, tmp_path, each_engine, engine, request):
    if each_engine is engine and type != "Q4_K":
        request.getfixturevalue("only_thorough")
    model = model_of("llama3", **WIDE)
    loaded = llm.load(save_gguf(model, tmp_path / "model.gguf", type), each_engine)
    assert kl_divergence(logits_of(model, IDS), loaded.logits(IDS)) < 0.001
    reply = list(loaded.generate(IDS, 20))
    expected = logits_of(model, IDS + reply)[len(IDS) - 1 : -1]
    assert (expected.max(1) - expected[range(20), reply]).max() < 0.05


@pytest.mark.parametrize(("weights", "least", "most"), [("q8", 1e-6, 0.01), ("q4", 0.01, 0.3)])
def test_quantising_on_loading(weights, least, most, tmp_path):
    model = model_of("odd sizes")
    loaded = llm.load(save_folder(model, tmp_path), "reference", weights)
    assert least < kl_divergence(logits_of(model, IDS), loaded.logits(IDS)) < most


@pytest.mark.usefixtures("only_thorough")
@pytest.mark.parametrize("precision", ["f16", "bf16", "tf32"])
def test_precision(precision, tmp_path, engine):
    model = model_of("qwen3")
    loaded = llm.load(save_folder(model, tmp_path), engine, precision=precision)
    assert kl_divergence(logits_of(model, IDS), loaded.logits(IDS)) < 0.01
    assert list(loaded.generate(IDS, 2)) == greedy_tokens(model, IDS, 2)
