"""Extractive question answering, as in SQuAD 1."""

import numpy as np
import transformers
from common import load_model, load_tokenizer, parse_flags, read_splits, train_and_evaluate
from torchmetrics.functional.text import squad


def cut_windows(rows, tokenizer, task):
    """The model's inputs for each window, and beside them its row and its context's offsets."""
    windows, places = [], []
    for row in rows:
        cut = tokenizer(
            row["question"].lstrip(),
            row["context"],
            truncation="only_second",
            max_length=task.max_seq_length,
            stride=task.doc_stride,
            padding="max_length" if task.pad_to_max_length else False,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        for index, offsets in enumerate(cut["offset_mapping"]):
            parts = cut.sequence_ids(index)
            context = {token: span for token, span in enumerate(offsets) if parts[token] == 1}
            inputs = {name: cut[name][index] for name in tokenizer.model_input_names}
            windows.append(inputs | answer_tokens(row["answers"], context))
            places.append((row, context))
    return windows, places


def answer_tokens(answers, context):
    """A window that lacks part of the answer points at its first token."""
    begin = answers["answer_start"][0]
    end = begin + len(answers["text"][0])
    starts = [token for token, span in context.items() if span[0] <= begin]
    ends = [token for token, span in context.items() if span[1] >= end]
    first, last = (starts[-1], ends[0]) if starts and ends else (0, 0)
    return {"start_positions": first, "end_positions": last}


def candidates(start_logits, end_logits, row, context, task):
    starts, ends = (np.argsort(-side)[: task.n_best_size] for side in (start_logits, end_logits))
    for first in starts:
        for last in ends:
            if first in context and last in context and 0 <= last - first < task.max_answer_length:
                text = row["context"][context[first][0] : context[last][1]]
                yield start_logits[first] + end_logits[last], text


def run_qa():
    training, task = parse_flags(
        max_seq_length=384,
        doc_stride=128,
        n_best_size=20,
        max_answer_length=30,
        pad_to_max_length=False,
    )
    tokenizer = load_tokenizer(task)
    model = load_model(transformers.AutoModelForQuestionAnswering, task)
    train, questions = read_splits(training, task)
    validation, places = cut_windows(questions, tokenizer, task)

    def score(result):
        found = {row["id"]: [(-np.inf, "")] for row in questions}
        for starts, ends, (row, context) in zip(*result.predictions, places, strict=True):
            found[row["id"]] += candidates(starts, ends, row, context, task)
        best = [{"id": name, "prediction_text": max(spans)[1]} for name, spans in found.items()]
        return {name: value.item() for name, value in squad(best, questions).items()}

    trainer = transformers.Trainer(
        model,
        training,
        train_dataset=cut_windows(train, tokenizer, task)[0],
        eval_dataset=validation,
        processing_class=tokenizer,
        compute_metrics=score,
    )
    train_and_evaluate(trainer)
