"""Summarization and translation."""

import re

import numpy as np
import sacrebleu
import transformers
from common import IGNORED, load_model, load_tokenizer, parse_flags, read_splits, train_and_evaluate
from rouge_score.rouge_scorer import RougeScorer

ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
SENTENCE_END = re.compile(r"""([.!?]["')\]]*)[ \t]+""")
ABBREVIATION = re.compile(r"\b([A-Za-z]|Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|vs)\.$")


def split_sentences(text):
    """The rule of tk_split_sentences. The script uses NLTK's model, which is a download."""

    def end(match):
        return match[0] if ABBREVIATION.search(text[: match.start() + 1]) else match[1] + "\n"

    return SENTENCE_END.sub(end, text)


def rouge(predictions, references):
    scorer = RougeScorer(ROUGES, use_stemmer=True)
    pairs = zip(map(split_sentences, references), map(split_sentences, predictions), strict=True)
    scores = [scorer.score(*pair) for pair in pairs]
    return {name: 100 * np.mean([row[name].fmeasure for row in scores]) for name in ROUGES}


def bleu(predictions, references):
    return {"bleu": sacrebleu.corpus_bleu(predictions, [references]).score}


def parse_sequence_flags(**flags):
    kind = transformers.Seq2SeqTrainingArguments
    return parse_flags(kind, max_source_length=1024, source_prefix="", num_beams=1, **flags)


def fit_sequences(training, task, pair_of, measure):
    training.generation_max_length = task.max_target_length
    training.generation_num_beams = task.num_beams
    tokenizer = load_tokenizer(task)
    model = load_model(transformers.AutoModelForSeq2SeqLM, task)

    def encode(row):
        source, target = pair_of(row)
        source = task.source_prefix + source
        inputs = tokenizer(source, truncation=True, max_length=task.max_source_length)
        labels = tokenizer(text_target=target, truncation=True, max_length=task.max_target_length)
        return {**inputs, "labels": labels["input_ids"]}

    def decode(ids):
        ids = np.where(ids == IGNORED, tokenizer.pad_token_id, ids)
        return [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]

    def score(result):
        lengths = (~np.isin(result.predictions, [IGNORED, tokenizer.pad_token_id])).sum(axis=1)
        scores = measure(decode(result.predictions), decode(result.label_ids))
        return scores | {"gen_len": lengths.mean()}

    train, validation = (list(map(encode, rows)) for rows in read_splits(training, task))
    trainer = transformers.Seq2SeqTrainer(
        model,
        training,
        transformers.DataCollatorForSeq2Seq(tokenizer, model),
        train,
        validation,
        processing_class=tokenizer,
        compute_metrics=score if training.predict_with_generate else None,
    )
    train_and_evaluate(trainer)


def run_summarization():
    training, task = parse_sequence_flags(max_target_length=128)
    fit_sequences(training, task, lambda row: list(row.values())[:2], rouge)


def run_translation():
    training, task = parse_sequence_flags(max_target_length=1024, source_lang=str, target_lang=str)

    def pair_of(row):
        return row["translation"][task.source_lang], row["translation"][task.target_lang]

    fit_sequences(training, task, pair_of, bleu)
