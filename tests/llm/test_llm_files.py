"""Tokenizers and chat templates, and what is said of files that cannot be run."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

import cldnn
from cldnn import llm
from cldnn.llm.chat_template import ChatTemplate
from cldnn.llm.gguf_vocabulary import gguf_vocabulary
from cldnn.llm.tokenizer import Tokenizer
from support import assert_close, refused
from support.language_models import (
    TEXTS,
    byte_tokenizer,
    edit_json,
    logits_of,
    random_model,
    save_folder,
    save_gguf,
)

MESSAGES = [{"role": "system", "content": "{{ 1 + 1 }} <b>"}, {"role": "user", "content": TEXTS[1]}]


@pytest.fixture
def folder(tmp_path):
    return save_folder(random_model(), tmp_path / "my model's folder", byte_tokenizer())


@pytest.fixture
def gguf_file(tmp_path):
    return save_gguf(random_model(), tmp_path / "modèle.gguf", tokenizer=byte_tokenizer())


@pytest.mark.parametrize("source", ["folder", "gguf_file"])
def test_text_becomes_the_same_tokens(source, request):
    loaded, tokenizer = llm.load(request.getfixturevalue(source), "reference"), byte_tokenizer()
    for text in TEXTS:
        assert loaded.encode(text) == tokenizer.encode(text)
        assert loaded.decode(loaded.encode(text)) == text
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    assert loaded._text.chat_prompt(MESSAGES) == expected


def test_characters_that_span_tokens_come_out_whole(gguf_file):
    loaded = llm.load(gguf_file, "reference")
    ids = loaded.encode("東京🦙")
    assert len(ids) == 10
    assert list(loaded._text.tokenizer.stream(ids)) == ["東", "京", "🦙"]


def test_a_sentencepiece_vocabulary():
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -2, "▁a": -4, "▁▁": -1}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    settings = {
        "model": "llama",
        "tokens": tokens,
        "scores": [0.0] * 259 + [*map(float, pieces.values())],
        "token_type": [2, 3, 3] + [6] * 256 + [1] * len(pieces),
    }
    tokenizer = Tokenizer(gguf_vocabulary({f"tokenizer.ggml.{key}": x for key, x in settings.items()}))
    ids = tokenizer.encode("abc abé c", adds_special_tokens=True)
    assert [tokens[id] for id in ids] == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>", "▁", "c"]
    assert list(tokenizer.stream(ids[3:], before=ids[:3])) == [" ", "ab", "é ", "c"]


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("\n{% if %}", "line 2"),
    ],
)
def test_a_template_that_fails(source, phrase):
    with refused("chat template", phrase):
        ChatTemplate(source, {}).render(MESSAGES)


def test_a_model_without_a_tokenizer_or_a_template(folder):
    (folder / "chat_template.jinja").unlink()
    with refused("no chat template", "complete"):
        llm.load(folder, "reference").chat(MESSAGES)
    (folder / "tokenizer.json").unlink()
    loaded = llm.load(folder, "reference")
    assert loaded.logits([1, 2]).shape == (2, 320)
    with refused("tokenizer.json", "only token ids"):
        loaded.complete("Hello")


@pytest.mark.parametrize(
    ("changes", "phrases"),
    [
        ({"model_type": "gemma2"}, ["'gemma2'", "llama, mistral"]),
        ({"quantization_config": {"quant_method": "gptq"}}, ["quantization_config", "GGUF"]),
        ({"hidden_act": "gelu"}, ["'gelu'"]),
        ({"rope_parameters": {"rope_type": "longrope"}}, ["longrope"]),
        ({"num_hidden_layers": 3}, ["lacks the tensor", "layers.2"]),
        ({"num_hidden_layers": 1}, ["layers.1", "has no place"]),
        ({"intermediate_size": 128}, ["has the shape", "128"]),
    ],
)
def test_a_config_that_cannot_be_run(folder, changes, phrases):
    edit_json(folder / "config.json", **changes)
    with refused("my model", *phrases):
        llm.load(folder, "reference")


def test_a_config_as_windows_saves_it(folder):
    expected = llm.load(folder, "reference").logits([1, 2])
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    loaded = llm.load(folder, "reference")
    assert (loaded.logits([1, 2]) == expected).all()
    assert loaded.encode(TEXTS[1]) == byte_tokenizer().encode(TEXTS[1])


def test_an_unknown_type_or_setting(folder, tmp_path):
    weights = folder / "model.safetensors"
    save_file({name: x.to(torch.float8_e4m3fn) for name, x in load_file(weights).items()}, weights)
    with refused("F8_E4M3", "not supported"):
        llm.load(folder, "reference")
    wide = random_model(hidden_size=256, intermediate_size=256)
    with refused("ternary.gguf", "TQ2_0", "Q4_K"):
        llm.load(save_gguf(wide, tmp_path / "ternary.gguf", "TQ2_0"), "reference")
    for key, value in {"general.architecture": "mamba", "llama.expert_count": 8}.items():
        with refused(repr(value), "not supported"):
            llm.load(
                save_gguf(random_model(), tmp_path / f"{value}.gguf", metadata={key: value}), "reference"
            )


@pytest.mark.parametrize("kept", [0, 3, 20, 3000, -1])
def test_a_truncated_file(folder, gguf_file, kept):
    for source, path in (folder, folder / "model.safetensors"), (gguf_file, gguf_file):
        path.write_bytes(path.read_bytes()[:kept])
        with refused(path.name, "again"):
            llm.load(source, "reference")


def test_a_missing_file(tmp_path):
    with refused("no such file or folder"):
        llm.load(tmp_path / "nothing.gguf")
    save_folder(random_model(), tmp_path, max_shard_size="100KB")
    (shard := max(tmp_path.glob("*.safetensors"))).unlink()
    with refused(shard.name, "missing"):
        llm.load(tmp_path, "reference")


@pytest.mark.cases(0)
def test_new_weights_in_the_same_file(tmp_path, engine):
    model = random_model()
    for _ in range(2):
        model.lm_head.weight[7] += 1
        loaded = llm.load(save_folder(model, tmp_path), engine)
        assert_close(loaded.logits([1, 2, 3]), logits_of(model, [1, 2, 3]), 1e-4)


def test_too_little_memory(folder, monkeypatch):
    engine = cldnn.Engine()
    monkeypatch.setattr(
        engine._backend, "description", replace(engine._backend.description, global_memory=10**7)
    )
    with refused("does not fit", "context=100000", "smaller context"):
        llm.load(folder, engine, context=100_000)


def test_it_needs_no_pytorch(folder):
    script = "import sys; from cldnn import llm; next(llm.load(sys.argv[1], 'reference').complete('a'))"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules", folder], check=True)
