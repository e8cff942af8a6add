"""What the peer's tasks share: flags, files, and the run from training to all_results.json."""

import csv
import json
import math
import subprocess
from pathlib import Path

import torch
import transformers
from sklearn.metrics import accuracy_score
from transformers.hf_argparser import string_to_bool

IGNORED = -100
COMMON_FLAGS = {
    "model_name_or_path": str,
    "config_overrides": str,
    "train_file": str,
    "validation_file": str,
    "max_train_samples": int,
    "max_eval_samples": int,
    "threads": 2,
    "row_order_from": str,  # tests/bench/jobs/row_order.c, for trainkit's batches in one epoch
}


def parse_flags(kind=transformers.TrainingArguments, **flags):
    """The Trainer's arguments and the task's. Each of `flags` is a default, or a type for none."""
    parser = transformers.HfArgumentParser(kind)
    for name, default in (COMMON_FLAGS | flags).items():
        if isinstance(default, bool):
            options = {"type": string_to_bool, "default": default, "nargs": "?", "const": True}
        elif isinstance(default, type):
            options = {"type": default}
        else:
            options = {"type": type(default), "default": default}
        parser.add_argument(f"--{name}", **options)
    parser.set_defaults(use_cpu=True, dataloader_pin_memory=False, disable_tqdm=True)
    training, task = parser.parse_args_into_dataclasses()
    torch.set_num_threads(task.threads)
    transformers.set_seed(training.seed)
    return training, task


def config_overrides(task):
    pairs = (pair.split("=") for pair in (task.config_overrides or "").split(",") if pair)
    return {key: json.loads(value) for key, value in pairs}


def load_model(kind, task, **changes):
    changes |= config_overrides(task)
    return kind.from_pretrained(task.model_name_or_path, dtype=torch.float32, **changes)


def load_tokenizer(task):
    return transformers.AutoTokenizer.from_pretrained(task.model_name_or_path)


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        if path.endswith(".csv"):
            return list(csv.DictReader(file))
        return [json.loads(line) for line in file]


def read_classes(folder):
    """A row for each file, labelled with the name of its folder."""
    return [{"path": path, "label": path.parent.name} for path in sorted(Path(folder).glob("*/*"))]


def read_splits(training, task, read=read_table):
    """The rows to train on and to evaluate. Those that the run does not need are empty."""
    train = read(task.train_file)[: task.max_train_samples] if training.do_train else []
    validation = read(task.validation_file)[: task.max_eval_samples] if training.do_eval else []
    if task.row_order_from:
        order = subprocess.check_output([task.row_order_from, str(len(train)), str(training.seed)])
        train = [train[int(row)] for row in order.split()]
        training.train_sampling_strategy = "sequential"
    return train, validation


def label_config(task, labels):
    """The config's label maps: the checkpoint's if they name all of `labels`, else sorted ones."""
    known = transformers.AutoConfig.from_pretrained(task.model_name_or_path).id2label
    names = known if set(labels) <= set(known.values()) else dict(enumerate(sorted(set(labels))))
    return {"id2label": names, "label2id": {name: index for index, name in names.items()}}


def best_ids(logits, _labels):
    """Spares the Trainer from keeping every logit of an evaluation."""
    return (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)


def accuracy(result):
    scored = result.label_ids != IGNORED
    return {"accuracy": accuracy_score(result.label_ids[scored], result.predictions[scored])}


def train_and_evaluate(trainer, perplexity=False):
    if trainer.args.do_train:
        metrics = trainer.train().metrics
        trainer.save_model()
        trainer.save_metrics("train", metrics | {"train_samples": len(trainer.train_dataset)})
    if trainer.args.do_eval:
        # So that run_mlm masks the same tokens, whether or not it has trained.
        transformers.set_seed(trainer.args.seed)
        with torch.inference_mode():
            metrics = trainer.evaluate() | {"eval_samples": len(trainer.eval_dataset)}
        if perplexity:
            metrics["perplexity"] = math.exp(metrics["eval_loss"])
        trainer.save_metrics("eval", metrics)


def fit(model, training, train, validation, score=accuracy, perplexity=False, **parts):
    """The whole run, for a task whose score needs only the likeliest ids."""
    trainer = transformers.Trainer(
        model,
        training,
        train_dataset=train,
        eval_dataset=validation,
        compute_metrics=score,
        preprocess_logits_for_metrics=best_ids if score else None,
        **parts,
    )
    train_and_evaluate(trainer, perplexity)
