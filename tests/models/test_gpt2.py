"""The real GPT-2 checkpoints."""

import subprocess

import pytest
import torch
import transformers
from binding import BUILD, ROOT
from pretrained import our_output

TEXTS = ["The quick brown fox jumps over the lazy dog.", "Hello, world"]
LOADER = """
#include "trainkit.h"
#include <stdio.h>

int main(int count, char **arguments) {
    tk_context *tk = tk_create(NULL);
    double start = tk_seconds();
    tk_module *model = tk_from_pretrained(tk, arguments[count - 1], NULL).model;
    printf("%f %lld\\n", tk_seconds() - start, (long long)tk_parameter_count(model));
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[200]; status && fgets(line, sizeof line, status);)
        fputs(line, stdout);
    fputs(tk_error(tk), stderr);
    return tk_failed(tk);
}
"""


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_logits(tk, name, capfd):
    ours = tk.from_pretrained(name).model
    assert "weights" not in capfd.readouterr().err
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.GPT2LMHeadModel.from_pretrained(name)(**batch).logits
    fields = {"input": batch["input_ids"], "attention_mask": batch["attention_mask"]}
    error = (our_output(tk, ours, fields) - expected).abs().max().item()
    print(f"{name}: logits within {error:.1e}")
    assert error < 1e-3


def test_gpt2_never_holds_its_weights_twice(tmp_path):
    library = BUILD / "libtrainkit.so"
    command = ["cc", "-I", ROOT, "-xc", "-", "-xnone", library, "-o", tmp_path / "load"]
    subprocess.run(command, input=LOADER, text=True, check=True)
    words = subprocess.check_output([tmp_path / "load", "openai-community/gpt2"], text=True).split()
    if "VmHWM:" not in words:
        pytest.skip("this system does not tell a process its peak memory")
    peak, weights = 1024 * int(words[words.index("VmHWM:") + 1]), 4 * int(words[1])
    print(f"loaded {weights / 1e6:.0f} MB in {words[0]} s, with a peak of {peak / 1e6:.0f} MB")
    assert weights < peak < 1.1 * weights
