"""Causal and masked language models, on a text file cut into blocks."""

from itertools import chain
from pathlib import Path

import torch
import transformers
from common import (
    accuracy,
    config_overrides,
    fit,
    load_model,
    load_tokenizer,
    parse_flags,
    read_splits,
)

LINES_AT_ONCE = 1000  # The scripts drop the remainder of each such group.


def read_blocks(path, tokenizer, size, keep_linebreaks):
    with open(path, encoding="utf-8") as file:
        lines = [line if keep_linebreaks else line.rstrip("\n") for line in file]
    blocks = []
    for first in range(0, len(lines), LINES_AT_ONCE):
        ids = list(chain(*tokenizer(lines[first : first + LINES_AT_ONCE])["input_ids"]))
        blocks += [{"input_ids": ids[at : at + size]} for at in range(0, len(ids) - size + 1, size)]
    return blocks


def load_causal_model(task):
    """A checkpoint, or a folder of adapters with the checkpoint that it names."""
    name, adapters = task.model_name_or_path, None
    if Path(name, "adapter_config.json").exists():
        import peft

        name, adapters = peft.PeftConfig.from_pretrained(name).base_model_name_or_path, name
    config = transformers.AutoConfig.from_pretrained(name, **config_overrides(task))
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # the same formula, as one kernel
    kind = transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, config=config, dtype=torch.float32)
    # Unless GPT-2 says so, Trainer counts the first token of a block, which is never predicted.
    model.loss_type = "ForCausalLM"
    return peft.PeftModel.from_pretrained(model, adapters, is_trainable=True) if adapters else model


def run_clm():
    training, task = parse_flags(block_size=1024)
    tokenizer = load_tokenizer(task)
    model = load_causal_model(task)

    def read(path):
        blocks = read_blocks(path, tokenizer, task.block_size, keep_linebreaks=True)
        return [block | {"labels": block["input_ids"]} for block in blocks]

    def score(result):
        result.predictions, result.label_ids = result.predictions[:, :-1], result.label_ids[:, 1:]
        return accuracy(result)

    fit(
        model,
        training,
        *read_splits(training, task, read),
        score,
        perplexity=True,
        data_collator=transformers.default_data_collator,
        processing_class=tokenizer,
    )


def run_mlm():
    training, task = parse_flags(max_seq_length=512, mlm_probability=0.15)
    tokenizer = load_tokenizer(task)
    model = load_model(transformers.AutoModelForMaskedLM, task)

    def read(path):
        return read_blocks(path, tokenizer, task.max_seq_length, keep_linebreaks=False)

    fit(
        model,
        training,
        *read_splits(training, task, read),
        perplexity=True,
        data_collator=transformers.DataCollatorForLanguageModeling(
            tokenizer, mlm_probability=task.mlm_probability
        ),
        processing_class=tokenizer,
    )
