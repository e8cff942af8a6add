"""A label for each text, for each word, or for the best of four endings."""

import transformers
from common import IGNORED, fit, label_config, load_model, load_tokenizer, parse_flags, read_splits
from seqeval import metrics as seqeval


def run_glue():
    training, task = parse_flags(max_seq_length=128, pad_to_max_length=False)
    splits = read_splits(training, task)
    labels = label_config(task, [row["label"] for rows in splits for row in rows])
    tokenizer = load_tokenizer(task)
    model = load_model(transformers.AutoModelForSequenceClassification, task, **labels)
    options = {"truncation": True, "max_length": task.max_seq_length}
    options["padding"] = "max_length" if task.pad_to_max_length else False

    def encode(row):
        texts = [text for column, text in row.items() if column != "label"][:2]
        return {**tokenizer(*texts, **options), "label": labels["label2id"][row["label"]]}

    fit(model, training, *[list(map(encode, rows)) for rows in splits], processing_class=tokenizer)


def run_ner():
    training, task = parse_flags()
    splits = read_splits(training, task)
    labels = label_config(task, [tag for rows in splits for row in rows for tag in row["ner_tags"]])
    tokenizer = load_tokenizer(task)
    model = load_model(transformers.AutoModelForTokenClassification, task, **labels)

    def encode(row):
        """Only the first token of a word is labelled."""
        tokens = tokenizer(row["tokens"], is_split_into_words=True, truncation=True)
        words = tokens.word_ids()
        targets = [
            IGNORED if word in (None, previous) else labels["label2id"][row["ner_tags"][word]]
            for previous, word in zip([None, *words], words, strict=False)
        ]
        return {**tokens, "labels": targets}

    def score(result):
        def tags(ids):
            rows = zip(ids, result.label_ids != IGNORED, strict=True)
            return [[labels["id2label"][index] for index in row[scored]] for row, scored in rows]

        pair = tags(result.label_ids), tags(result.predictions)
        names = ("precision", "recall", "f1", "accuracy")
        return {name: getattr(seqeval, f"{name}_score")(*pair) for name in names}

    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    splits = [list(map(encode, rows)) for rows in splits]
    fit(model, training, *splits, score, data_collator=collator, processing_class=tokenizer)


def run_swag():
    training, task = parse_flags(max_seq_length=int)
    tokenizer = load_tokenizer(task)
    model = load_model(transformers.AutoModelForMultipleChoice, task)

    def encode(row):
        endings = [f"{row['sent2']} {row[f'ending{choice}']}" for choice in range(4)]
        pairs = tokenizer(
            [row["sent1"]] * 4, endings, truncation=True, max_length=task.max_seq_length
        )
        return {**pairs, "label": int(row["label"])}

    collator = transformers.DataCollatorForMultipleChoice(tokenizer)
    splits = [list(map(encode, rows)) for rows in read_splits(training, task)]
    fit(model, training, *splits, data_collator=collator, processing_class=tokenizer)
