"""Generating and chatting: the KV cache, sampling, stopping, and the command line."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import islice

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from cldnn import llm
from cldnn.cli import main
from cldnn.llm import runner
from support import assert_close, refused
from support.language_models import (
    VOCABULARY,
    byte_tokenizer,
    edit_json,
    greedy_tokens,
    logits_of,
    random_model,
    save_folder,
)

IDS = np.random.default_rng(1).integers(3, VOCABULARY, 250).tolist()
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def model():
    return random_model()


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


@pytest.fixture(scope="module")
def folder(model, tokenizer, tmp_path_factory):
    return save_folder(model, tmp_path_factory.mktemp("model"), tokenizer)


@pytest.fixture(scope="module")
def loaded(folder, engine):
    return llm.load(folder, engine)


def reply_of(model, tokenizer, messages, count):
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    tokens = [*greedy_tokens(model, ids, count), tokenizer.eos_token_id]
    return tokenizer.decode(tokens[: tokens.index(tokenizer.eos_token_id)], skip_special_tokens=True)


@pytest.mark.parametrize("length", [1, 2, 17, 129, 250])
def test_a_prompt_of_any_length(loaded, model, length):
    assert list(loaded.generate(IDS[:length], 5)) == greedy_tokens(model, IDS[:length], 5)
    assert_close(loaded.logits(IDS[:length]), logits_of(model, IDS[:length]), 1e-4)


def test_ids_as_users_have_them(loaded):
    expected = list(loaded.generate(IDS[:9], 3))
    for ids in tuple(IDS[:9]), np.array(IDS[:9], np.uint16), torch.tensor(IDS[:9]), iter(IDS[:9]):
        assert list(loaded.generate(ids, 3)) == expected


def test_a_prompt_reuses_what_it_shares_with_the_last(loaded, model):
    reply = list(loaded.generate(IDS[:20], 10))
    for prompt, reused in ((IDS[:20] + reply + IDS[:4], 29), (IDS[:11] + IDS[50:60], 11), (IDS[:5], 4)):
        assert list(loaded.generate(prompt, 4)) == greedy_tokens(model, prompt, 4)
        assert loaded._usage.reused_tokens == reused


def test_replies_that_are_read_in_turn(loaded, model):
    prompts = IDS[:8], IDS[:5] + IDS[30:40]
    tokens = []
    for pair in zip(*(loaded.generate(prompt, 6) for prompt in prompts), strict=True):
        tokens.append(pair)
        loaded.logits(IDS[100:103])
    assert np.transpose(tokens).tolist() == [greedy_tokens(model, prompt, 6) for prompt in prompts]


def test_threads_share_a_model(loaded, model):
    prompts = [IDS[start : start + 7] for start in range(4)]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda prompt: list(loaded.generate(prompt, 12)), prompts))
    assert replies == [greedy_tokens(model, prompt, 12) for prompt in prompts]


def test_a_reply_that_is_abandoned_or_interrupted(loaded, model, monkeypatch):
    expected, run = greedy_tokens(model, IDS[:12], 9), runner._run
    assert list(islice(loaded.generate(IDS[:12], 9), 3)) == expected[:3]
    tokens = loaded.generate(IDS[:12], 9)
    assert [next(tokens), next(tokens)] == expected[:2]

    def interrupted(step):
        run(step)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runner, "_run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            next(tokens)
    assert list(loaded.generate(IDS[:12] + expected[:5], 4)) == expected[5:]


def test_a_seed_repeats_a_sample_however_it_is_split(loaded):
    def sample(ids, count, seed):
        return list(loaded.generate(ids, count, temperature=1.5, top_k=50, top_p=0.95, seed=seed))

    first = sample(IDS[:6], 16, 7)
    assert sample(IDS[:6], 16, 8) != first != sample(IDS[:6], 16, None)
    assert sample(IDS[:6], 16, 7) == first
    assert sample(IDS[:6] + first[:5], 11, 7) == first[5:]


@pytest.mark.cases(0)
def test_samples_follow_the_models_distribution(loaded, model):
    logits = logits_of(model, IDS[:3])[-1]
    likeliest = np.argsort(-logits)[:4]
    draws = np.array([next(loaded.generate(IDS[:3], 1, 0.7, top_k=4, seed=seed)) for seed in range(4000)])
    weights = np.exp(logits[likeliest] / 0.7)
    assert set(draws) == set(likeliest)
    np.testing.assert_allclose((draws[:, None] == likeliest).mean(0), weights / weights.sum(), atol=0.025)


def test_it_ends_before_a_stop_token(model, tmp_path):
    *expected, last = greedy_tokens(model, IDS[:9], 3)
    edit_json(save_folder(model, tmp_path) / "generation_config.json", eos_token_id=[0, last])
    assert list(llm.load(tmp_path, "reference").generate(IDS[:9])) == expected


def test_a_full_context(loaded, model):
    with refused("context is full", "257 tokens", "context=256"):
        loaded.generate([*IDS, *IDS[:7]])
    tokens = loaded.generate(IDS, 20)
    assert list(islice(tokens, 7)) == greedy_tokens(model, IDS, 7)
    with refused("context is full", "250 + 7"):
        next(tokens)
    assert list(loaded.generate(IDS, 0)) == []


def test_a_chat_reuses_its_earlier_turns(loaded, model, tokenizer):
    reply = "".join(loaded.chat(HELLO, 12))
    assert reply == reply_of(model, tokenizer, HELLO, 12)
    first_turn = loaded._usage.prompt_tokens
    later = [*HELLO, {"role": "assistant", "content": reply}, {"role": "user", "content": "And then?"}]
    assert "".join(loaded.chat(later, 12)) == reply_of(model, tokenizer, later, 12)
    assert loaded._usage.reused_tokens >= first_turn


@pytest.mark.parametrize(
    ("call", "phrases"),
    [
        (lambda model: model.generate([]), ["empty"]),
        (lambda model: model.generate("Hello"), ["not text"]),
        (lambda model: model.logits([[1, 2]]), ["not a batch"]),
        (lambda model: model.logits([1, VOCABULARY]), ["position 1", "vocabulary"]),
        (lambda model: model.logits([1.0]), ["whole numbers"]),
        (lambda model: model.generate([1], temperature=-1), ["temperature"]),
        (lambda model: model.generate([1], top_p=0), ["top_p"]),
        (lambda model: model.generate([1], max_tokens=1.5), ["max_tokens"]),
        (lambda model: model.chat("Hello"), ["messages takes a list"]),
        (lambda model: model.chat([{"role": "user"}]), ["message 0", "content"]),
        (lambda model: model.complete("\ud83e"), ["no character"]),
    ],
)
def test_bad_arguments(loaded, call, phrases):
    with refused(*phrases):
        call(loaded)


def test_the_generate_command(folder, model, tokenizer):
    line = ["generate", str(folder), "Hello", "--max-tokens", "9"]
    result = CliRunner().invoke(main, line)
    assert result.exit_code == 0, result.output
    assert result.stdout == reply_of(model, tokenizer, HELLO, 9) + "\n"
    assert "tokens/s" in result.stderr
    raw = tokenizer.decode(greedy_tokens(model, tokenizer.encode("Hello"), 9), skip_special_tokens=True)
    assert CliRunner().invoke(main, [*line, "--raw"]).stdout == raw + "\n"


def test_the_chat_command_goes_on_after_ctrl_c(folder, model, tokenizer, monkeypatch):
    printed = []

    def print_text(piece):
        printed.append(piece)
        if len(printed) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(import_module("cldnn.cli.generate"), "print_text", print_text)
    result = CliRunner().invoke(main, ["chat", str(folder), "--max-tokens", "9"], input="Hello\n\nMore\n")
    assert result.exit_code == 0, result.output
    later = [
        *HELLO,
        {"role": "assistant", "content": "".join(printed[:2])},
        {"role": "user", "content": "More"},
    ]
    assert "".join(printed[3:]) == reply_of(model, tokenizer, later, 9) + "\n"
    assert "from the cache" in result.stderr
