"""Loading and saving Hugging Face's folders, with tiny GPT-2 models that transformers makes."""

import pytest
import transformers
from pretrained import check_model, padded_ids, with_next_tokens

SMALL = {"vocab_size": 50, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2}


def config_of(**options):
    return transformers.GPT2Config(**{**SMALL, "bos_token_id": 1, "eos_token_id": 1, **options})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale_attn_by_inverse_layer_idx": True, "activation_function": "gelu_fast", "n_inner": 9},
        {"scale_attn_weights": False, "tie_word_embeddings": False, "activation_function": "swish"},
    ],
)
def test_gpt2_with_its_head(tk, options):
    theirs = transformers.GPT2LMHeadModel(config_of(**options))
    check_model(tk, theirs, with_next_tokens(padded_ids(50)))


def test_gpt2_without_a_head(tk):
    check_model(tk, transformers.GPT2Model(config_of(layer_norm_epsilon=0.1)), padded_ids(50))
