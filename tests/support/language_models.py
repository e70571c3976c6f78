"""Small random language models, saved as users get them. transformers is the oracle."""

import json

import gguf
import numpy as np
import tokenizers
import torch
import transformers

from support.blocks import random_blocks

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXTS = [
    "Hello, world! It's 2048 degrees  in the   shade.\n\nHere is\ta tab.",
    "Grüße aus Köln, 東京 and 🦙🦙!",
    " a space first, and one last ",
]
VOCABULARY = 320
_SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def random_model(architecture="llama", **settings):
    """Its attention is sharp and its norms are uneven, so that a mistake in either shows."""
    config = transformers.AutoConfig.for_model(architecture, **(_SMALL | settings))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, parameter in model.named_parameters():
        spread = 1.5 * parameter.shape[1] ** -0.5 if parameter.ndim == 2 else 0.3
        parameter.data.normal_(float("norm" in name), spread)
    return model.requires_grad_(False)


def logits_of(model, ids):
    return model(torch.tensor([list(ids)])).logits[0].float().numpy()


def greedy_tokens(model, ids, count):
    return model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=count)[0, len(ids) :].tolist()


def kl_divergence(expected, actual):
    """The mean over the positions."""
    p, q = (torch.from_numpy(logits).double().log_softmax(-1) for logits in (expected, actual))
    return float((p.exp() * (p - q)).sum(-1).mean())


def byte_tokenizer():
    """As SmolLM's. It has few merges, so that most characters beyond ASCII span several tokens."""
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = steps.Sequence([steps.Digits(True), steps.ByteLevel(add_prefix_space=False)])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=steps.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXTS[0], TEXTS[2], "the user and the assistant have a system"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=SPECIAL[2], chat_template=TEMPLATE
    )


def save_folder(model, folder, tokenizer=None, **options):
    model.save_pretrained(folder, **options)
    if tokenizer:
        tokenizer.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_gguf(model, path, type="F32", tokenizer=None, metadata=None, **options):
    """For a quantised type it draws new matrices, and gives the model their values."""
    config = model.config
    architecture = "llama" if config.model_type == "mistral" else config.model_type
    writer = gguf.GGUFWriter(path, architecture, **options)
    head_size = model.model.layers[0].self_attn.head_dim
    _add_config(writer, config, head_size)
    if tokenizer:
        _add_tokenizer(writer, tokenizer)
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if config.rope_parameters["rope_type"] == "llama3":
        plain = config.rope_parameters["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype("f4"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    rng = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        stored, kind = parameter.numpy(), None
        if parameter.ndim == 2 and type != "F32":
            stored, values = random_blocks(rng, type, *stored.shape, spread=stored.shape[1] ** -0.5)
            parameter.copy_(torch.from_numpy(values))
            kind = gguf.GGMLQuantizationType[type]
        if architecture in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
            stored = (
                stored.reshape(-1, 2, head_size // 2, *stored.shape[1:]).swapaxes(1, 2).reshape(stored.shape)
            )
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_config(writer, config, head_size):
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _add_tokenizer(writer, tokenizer):
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in SPECIAL else "NORMAL"] for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
