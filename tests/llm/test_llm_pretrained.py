"""A real model, which is downloaded."""

import pytest
import transformers

from cldnn import llm
from support import assert_close
from support.language_models import greedy_tokens, logits_of

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.usefixtures("only_thorough")
def test_smollm2_gives_the_logits_and_tokens_of_transformers(engine):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32").requires_grad_(False)
    loaded = llm.load(SMOLLM2, engine)
    ids = loaded.encode(
        "The history of the printing press begins long before Gutenberg. In the ninth century,"
    )
    expected = greedy_tokens(model, ids, 128)
    assert len(expected) == 128
    assert list(loaded.generate(ids, 128)) == expected
    assert_close(loaded.logits(ids + expected), logits_of(model, ids + expected), 1e-4)
