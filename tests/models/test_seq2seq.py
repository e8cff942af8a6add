"""Real checkpoints of Llama, T5 and BART give the logits of transformers, in float32."""

import pytest
import torch
from pretrained import our_output, run_theirs, transformers, with_next_tokens

SOURCES = ["translate English to German: The ferry leaves the quay at noon.", "Is it cold?"]
TARGETS = ["Die Fähre geht.", "Yes, and the harbour has been frozen since Monday."]


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "facebook/bart-large-cnn",
    ],
)
def test_the_logits(tk, capfd, name):
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    source, target = (tokenizer(x, padding=True, return_tensors="pt") for x in (SOURCES, TARGETS))
    fields = with_next_tokens({"input": source.input_ids, "attention_mask": source.attention_mask})
    if has_encoder:
        fields["target"] = target.input_ids.masked_fill(target.attention_mask == 0, -100)
    with torch.no_grad():
        expected = run_theirs(kind.from_pretrained(name, dtype=torch.float32), fields)[0]
    capfd.readouterr()
    ours = tk.from_pretrained(name).model
    assert "weights" not in "".join(capfd.readouterr())  # none is new, and none unused
    error = (our_output(tk, ours, fields) - expected).abs().max().item()
    print(f"{name}: off by {error:.2g}")
    assert error < 1e-3
