"""The runs of test_tasks.py. Run this file to print their results as Markdown tables.

    make test-models ONLY=run_glue   one program; ONLY=test_evaluating or test_training, one kind
    SEEDS=42,43,44                   trains with each seed, and compares the means
    PEER=again                       runs transformers even where its result is kept

A command is the same for both sides: build/run_glue FLAGS, and peer/run.py run_glue FLAGS. With
the checkpoints in the cache, set HF_HUB_OFFLINE=1 to keep the network out of the times.
"""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FILES = "build/task_data"
PEER_RESULTS = ROOT / "tests/models/peer_results.json"
OUR_RESULTS = ROOT / "build/task_results.json"
FRACTIONS = ("accuracy", "precision", "recall", "f1", "wer")  # except SQuAD's F1


@dataclass(frozen=True)
class Run:
    program: str
    model: str
    data: str  # a folder or an archive in DATA; `{data}` in the flags is its copy
    metrics: tuple  # the keys of all_results.json to compare, the main one first
    flags: str
    training: str = ""
    seeds: tuple = (42,)
    goal: float | None = None  # what the main metric must pass
    must_improve: bool = True
    published: str = ""
    # Each side masks other tokens when it evaluates a masked model, which moves the perplexity by
    # several percent. So transformers also scores the model that we saved, on its own masks.
    is_scored_by_peer: bool = False

    @property
    def name(self):
        return f"{self.program}.{'training' if self.training else 'evaluating'}"

    def key(self, seed):
        return f"{self.name}.{seed}"

    def command(self, seed, train=True):
        """Without `train` it still names the training set, which gives a new head its classes."""
        words = f"{self.program} --model_name_or_path {self.model} --do_eval {self.flags} "
        if self.training:
            words += f"{'--do_train' if train else ''} {self.training} --save_strategy no "
        words += f"--seed {seed} --threads 2"
        return " ".join(words.format(data=f"{FILES}/{self.data.removesuffix('.tar.gz')}").split())


ACCURACY = ("eval_accuracy",)
ENTITIES = ("eval_f1", "eval_precision", "eval_recall")
ANSWERS = ("eval_f1", "eval_exact_match")
PERPLEXITY = ("perplexity",)
DISTILBERT = "distilbert/distilbert-base-uncased"
WAV2VEC2 = "facebook/wav2vec2-base-960h"

EVALUATING = [
    Run(
        "run_glue",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "sst2",
        ACCURACY,
        "--validation_file {data}/validation.csv --pad_to_max_length false",
        published="91.06, on GLUE's copy",
    ),
    Run(
        "run_ner",
        "dslim/bert-base-NER",
        "conll2003",
        ENTITIES,
        "--validation_file {data}/test.jsonl",
        published="91.3",
    ),
    Run(
        "run_qa",
        "distilbert/distilbert-base-cased-distilled-squad",
        "xquad",
        ANSWERS,
        "--validation_file {data}/validation.jsonl --pad_to_max_length false",
        published="about 87, on all of SQuAD's dev set with several answers a question",
    ),
    Run(
        "run_clm",
        "openai-community/gpt2",
        "wikitext2",
        PERPLEXITY,
        """--validation_file {data}/test.txt --block_size 1024 --max_eval_samples 24
        --per_device_eval_batch_size 1""",
        published="about 29.4, on the whole text, detokenized",
    ),
]

TRAINING = [
    Run(
        "run_clm",
        "distilbert/distilgpt2",
        "wikitext2",
        PERPLEXITY,
        "--validation_file {data}/test.txt --block_size 128 --max_eval_samples 128",
        """--train_file {data}/valid.txt --max_train_samples 160 --num_train_epochs 1
        --per_device_train_batch_size 4 --learning_rate 1e-4""",
    ),
    Run(
        "run_mlm",
        DISTILBERT,
        "wikitext2",
        PERPLEXITY,
        "--validation_file {data}/test.txt --max_seq_length 128 --max_eval_samples 192",
        """--train_file {data}/valid.txt --max_train_samples 200 --num_train_epochs 1
        --learning_rate 5e-5""",
        is_scored_by_peer=True,
    ),
    Run(
        "run_glue",
        DISTILBERT,
        "sst2",
        ACCURACY,
        "--validation_file {data}/validation.csv --pad_to_max_length false",
        """--train_file {data}/train.csv --max_train_samples 1200 --num_train_epochs 1
        --learning_rate 5e-5 --warmup_steps 15""",
        goal=0.75,
    ),
    Run(
        "run_ner",
        DISTILBERT,
        "conll2003",
        ENTITIES[:1],
        "--validation_file {data}/test.jsonl --max_eval_samples 1000",
        """--train_file {data}/train.jsonl --max_train_samples 1200 --num_train_epochs 1
        --learning_rate 1.5e-4 --warmup_steps 15""",
        goal=0.75,
    ),
    Run(
        "run_swag",
        "sentence-transformers/all-MiniLM-L6-v2",
        "codah",
        ACCURACY,
        "--validation_file {data}/validation.csv --max_seq_length 48",
        """--train_file {data}/train.csv --num_train_epochs 1 --learning_rate 1e-4
        --warmup_steps 20""",
    ),
    Run(
        "run_qa",
        "distilbert/distilbert-base-cased-distilled-squad",
        "xquad",
        ANSWERS[:1],
        "--validation_file {data}/validation.jsonl --pad_to_max_length false",
        """--train_file {data}/train.jsonl --max_train_samples 160 --num_train_epochs 1
        --learning_rate 1e-5""",
        must_improve=False,  # It has learnt SQuAD already. A new head needs far more questions.
    ),
    Run(
        "run_summarization",
        "google-t5/t5-small",
        "dialogsum",
        ("eval_rougeLsum", "eval_rouge1", "eval_rouge2", "eval_rougeL"),
        """--validation_file {data}/validation.jsonl --source_prefix 'summarize: '
        --max_source_length 192 --max_target_length 48 --predict_with_generate --num_beams 1
        --max_eval_samples 192 --per_device_eval_batch_size 32""",
        """--train_file {data}/train.jsonl --max_train_samples 320 --num_train_epochs 1
        --learning_rate 1e-3""",
    ),
    Run(
        "run_translation",
        "google-t5/t5-small",
        "multi30k",
        ("eval_bleu",),
        """--validation_file {data}/validation.jsonl --source_lang en --target_lang de
        --source_prefix 'translate English to German: ' --max_target_length 64
        --predict_with_generate --num_beams 1 --max_eval_samples 512
        --per_device_eval_batch_size 32""",
        """--train_file {data}/train.jsonl --max_train_samples 1280 --num_train_epochs 1
        --per_device_train_batch_size 16 --learning_rate 3e-4""",
    ),
    Run(
        "run_image_classification",
        "microsoft/resnet-50",
        "cifar10.tar.gz",
        ACCURACY,
        "--validation_dir {data}/test --ignore_mismatched_sizes --image_size 128",
        """--train_dir {data}/train --augment false --num_train_epochs 2
        --per_device_train_batch_size 16 --learning_rate 3e-3 --warmup_steps 15""",
        goal=0.75,
    ),
    Run(
        "run_audio_classification",
        WAV2VEC2,
        "digits.tar.gz",
        ACCURACY,
        """--validation_dir {data}/test --attention_mask false
        --config_overrides mask_time_prob=0,layerdrop=0""",
        "--train_dir {data}/train --num_train_epochs 2 --learning_rate 2e-4 --warmup_steps 10",
        goal=0.75,
    ),
    Run(
        "run_speech_recognition_ctc",
        WAV2VEC2,
        "digits.tar.gz",
        ("eval_wer",),
        # One recording at a time: transformers would transcribe a batch's padding too.
        f"""--validation_file {{data}}/test.csv --tokenizer_name_or_path {WAV2VEC2}
        --mask_time_prob 0 --layerdrop 0 --per_device_eval_batch_size 1""",
        "--train_file {data}/train.csv --num_train_epochs 1 --learning_rate 5e-5 --warmup_steps 5",
        seeds=(42, 43, 44, 45, 46),  # Seeds move its score by up to 20 points.
        goal=0.5,
    ),
]


def read_results(path):
    return json.loads(path.read_text()) if path.exists() else {}


def mean(results, metric):
    return statistics.fmean(result["scores"][metric] for result in results)


def points(results, metric):
    """The mean score, with fractions as percentages."""
    is_squad = "eval_exact_match" in results[0]["scores"]
    is_fraction = metric.removeprefix("eval_") in FRACTIONS and not is_squad
    return mean(results, metric) * (100 if is_fraction else 1)


def current_results(run, kept):
    """By seed, the results that the run's present command made."""
    seeds = [key.rpartition(".")[2] for key in kept if key.startswith(run.name)]
    results = {seed: kept[run.key(seed)] for seed in seeds}
    return {seed: it for seed, it in results.items() if it["command"] == run.command(seed)}


def table_row(run, our_results, peer_results):
    """Means over the seeds that both sides have run, or over all of one side's if it is alone."""
    ours, theirs = current_results(run, our_results), current_results(run, peer_results)
    seeds = sorted(ours.keys() & theirs.keys() or ours or theirs)
    sides = [[side[seed] for seed in seeds if seed in side] for side in (ours, theirs)]
    metric = run.metrics[0]

    def score(results):
        return f"{points(results, metric):.2f}" if results else "not run"

    def cost(key, unit, digits):
        means = (statistics.fmean(it[key] for it in side) / unit for side in sides if side)
        return " / ".join(f"{value:.{digits}f}" for value in means)

    before = [our_results[key] for key in [run.key("before")] if key in our_results]
    cells = [f"`{run.program}`", run.model.partition("/")[2], metric.removeprefix("eval_")]
    if run.training:
        cells += [score(before), *map(score, sides), str(len(seeds))]
    else:
        cells += [*map(score, sides), run.published]
    return [*cells, cost("seconds", 1, 0), cost("peak_mib", 1024, 1)]


def print_tables():
    results = read_results(OUR_RESULTS), read_results(PEER_RESULTS)
    for runs, columns in (
        (EVALUATING, ["trainkit", "transformers", "Published"]),
        (TRAINING, ["Before", "trainkit", "transformers", "Seeds"]),
    ):
        head = ["Program", "Checkpoint", "Score", *columns, "Seconds", "Peak GiB"]
        for cells in (head, ["---"] * len(head), *(table_row(run, *results) for run in runs)):
            print(f"| {' | '.join(cells)} |")
        print()


if __name__ == "__main__":
    print_tables()
