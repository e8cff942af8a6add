"""Real checkpoints of BERT and its kin, beside `transformers`."""

import pytest
import torch
import transformers
from inferring import classify, embed, pooled_by_torch
from pretrained import our_output, run_theirs

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Zoë Martin moved to São Paulo in 2019, and loves it.", "What a dull film!", "Où ça?"]


def largest_difference(ours, theirs):
    assert ours.shape == theirs.shape
    difference = (ours - theirs).abs().max().item()
    print(f"the largest difference is {difference:.1e}")
    return difference


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("google-bert/bert-base-uncased", "MaskedLM"),
        ("distilbert/distilbert-base-uncased", "MaskedLM"),
        ("FacebookAI/roberta-base", "MaskedLM"),
        ("dslim/bert-base-NER", "TokenClassification"),
        (SST2, "SequenceClassification"),
        ("distilbert/distilbert-base-cased-distilled-squad", "QuestionAnswering"),
    ],
)
def test_logits(tk, name, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    fields = dict(tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt"))
    fields["input"] = fields.pop("input_ids")
    with torch.no_grad():
        theirs = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
        expected = run_theirs(theirs, fields)[0]
    found = our_output(tk, tk.from_pretrained(name).model, fields)
    assert largest_difference(found, expected) < 1e-3


def test_classifying_is_as_in_the_pipeline(tk):
    texts = [*TEXTS, "Fine. " * 300]  # longer than the model's 512 positions
    expected = transformers.pipeline("text-classification", SST2)(texts, truncation=True)
    found = classify(tk, tk.from_pretrained(SST2), texts, batch_size=1)
    assert [label for label, _ in found] == [item["label"] for item in expected]
    assert {label for label, _ in found} == {"POSITIVE", "NEGATIVE"}
    scores = torch.tensor([item["score"] for item in expected])
    assert largest_difference(torch.tensor([max(row) for _, row in found]), scores) < 1e-4


def test_sentence_embeddings(tk):
    texts = [*TEXTS, "One more word. " * 100]  # longer than its max_seq_length
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINI_LM)
    pooled = pooled_by_torch(transformers.AutoModel.from_pretrained(MINI_LM), tokenizer, texts, 256)
    expected = torch.nn.functional.normalize(pooled["mean_tokens"])
    assert largest_difference(embed(tk, tk.from_pretrained(MINI_LM), texts), expected) < 1e-4
