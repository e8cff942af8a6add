"""Calls tk_classify and tk_embed_texts with Python's strings, and pools tokens in PyTorch."""

import torch
from binding import ffi


def strings(tk, texts):
    tk.lent.append([ffi.new("char[]", text.encode()) for text in texts])
    tk.lent.append(ffi.new("char *[]", tk.lent[-1]))
    return tk.lent[-1]


def classify(tk, pretrained, texts, pairs=None, **desc):
    """For each text, the name of the likeliest class and all probabilities."""
    if pairs:
        desc["pairs"] = strings(tk, pairs)
    results = tk.classify(pretrained, strings(tk, texts), len(texts), **desc)
    return [
        (ffi.string(result.label).decode(), list(result.probabilities[0 : result.classes]))
        for result in results[0 : len(texts)]
    ]


def embed(tk, pretrained, texts, **desc):
    return tk.torch(tk.embed_texts(pretrained, strings(tk, texts), len(texts), **desc))


def pooled_by_torch(model, tokenizer, texts, max_length):
    """By each mode of sentence-transformers."""
    batch = tokenizer(
        texts, padding=True, truncation=True, max_length=max_length, return_tensors="pt"
    )
    with torch.no_grad():
        states = model(**batch).last_hidden_state
    mask = batch["attention_mask"][:, :, None]
    weights = mask * mask.cumsum(1)
    return {
        "cls_token": states[:, 0],
        "max_tokens": states.masked_fill(mask == 0, -torch.inf).amax(1),
        "mean_tokens": (states * mask).sum(1) / mask.sum(1),
        "mean_sqrt_len_tokens": (states * mask).sum(1) / mask.sum(1).sqrt(),
        "weightedmean_tokens": (states * weights).sum(1) / weights.sum(1),
        "lasttoken": states[range(len(texts)), mask.sum((1, 2)) - 1],
    }
