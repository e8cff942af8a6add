"""Fine-tuning and generation: the task programs beside tests/models/peer/, with the same flags.

Both sides start from the same weights and train on the same batches, so without dropout only the
decoding of pictures and rounding part their losses. The sizes aim at half a minute for the peer.
"""

import shlex

from jobs import inputs
from jobs.job import DATA, Job

# A new head on the plain checkpoint learns less in so few steps than dropout moves its loss.
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2 = "openai-community/gpt2"
T5 = "google-t5/t5-small"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
# This spares the peer glibc's page faults, at a higher peak. The faster and the leaner run count.
KEEPING_MEMORY = "env MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2147483647"
PROMPTS = [
    "The ferry left the harbour an hour late, and by the time it reached open water",
    "To bake a good loaf of bread at home, you need",
    "In the spring of that year the council voted to close the old bridge, although the engineers "
    "who had examined it could not agree on",
    "Scientists who study the migration of birds have long wondered how",
    "She opened the letter, read it twice, and",
    "The main difference between a compiler and an interpreter is that",
    "After three seasons at the bottom of the league, the club's new manager told reporters that",
    "The village lies at the foot of a steep valley, where two rivers meet. Its oldest building is",
]


def fine_tuning(name: str, program: str, flags: str, peer_flags: str = "", **rest) -> Job:
    """Loads, trains for one epoch, saves the model and evaluates it."""
    command = f"""{program} {flags} --do_eval --num_train_epochs 1 --save_strategy no
        --per_device_train_batch_size {{batch}} --per_device_eval_batch_size {{batch}}
        --max_train_samples {{train}} --max_eval_samples {{eval}}
        --seed 42 --threads {{threads}} --output_dir {{output}}"""
    peer = f"""{{python}} tests/models/peer/run.py {command} --do_train {peer_flags}
        --row_order_from {{build}}/job_row_order"""
    return Job(
        name,
        f"{{build}}/{command} --do_train",
        {"transformers": peer, "transformers, keeping memory": f"{KEEPING_MEMORY} {peer}"},
        untrained=f"{{build}}/{command} --prediction_loss_only",
        **rest,
    )


def zeroing(*rates: str) -> str:
    """Flags that set these keys of the config to zero, and leave out scoring and generation."""
    return f"--config_overrides {','.join(f'{key}=0.0' for key in rates)} --prediction_loss_only"


def image_job(name: str, checkpoint: str, flags: str, sizes: dict, **rest) -> Job:
    def prepare() -> None:
        inputs.once(name, inputs.image_classifier, checkpoint)
        for split in ("train", "eval"):
            for count in sizes[split]:
                inputs.once(f"pictures/{split}{count}", inputs.pictures, count)

    return fine_tuning(
        name,
        "run_image_classification",
        f"""--model_name_or_path {{files}}/{name} --augment false {flags}
        --train_dir {{files}}/pictures/train{{train}}
        --validation_dir {{files}}/pictures/eval{{eval}}""",
        speed_goal=1.3,
        memory_goal=0.8,
        sizes=sizes,
        needs=(DATA / "photos.tar.gz",),
        checkpoint=checkpoint,
        prepare=prepare,
        **rest,
    )


def generation(batch: int, prompts: list[str]) -> Job:
    flags = f"""--model_name_or_path {GPT2} --batch_size {batch} --new_tokens {{tokens}}
        --threads {{threads}} --prompts {shlex.join(prompts)}"""
    return Job(
        f"gpt2-generate-{batch}",
        f"{{build}}/job_generation {flags}",
        {"transformers": f"{{python}} tests/bench/jobs/generation.py {flags}"},
        speed_goal=1.5,
        memory_goal=0.7,
        loss="checksum",  # of all the new tokens
        tolerance=0,
        untrained=None,
        rate="tokens_a_second",
        sizes={"tokens": (128, 4)},
        checkpoint=GPT2,
    )


JOBS = [
    fine_tuning(
        "distilbert",
        "run_glue",
        """--model_name_or_path {files}/distilbert --pad_to_max_length false --learning_rate 5e-5
        --train_file {data}/sst2/train.csv --validation_file {data}/sst2/validation.csv""",
        speed_goal=1.8,
        memory_goal=0.7,
        tolerance=0.001,
        without_dropout=zeroing("dropout", "attention_dropout", "seq_classif_dropout"),
        sizes={"batch": (16, 4), "train": (208, 8), "eval": (128, 8)},
        needs=(DATA / "sst2",),
        checkpoint=DISTILBERT,
        prepare=lambda: inputs.once("distilbert", inputs.text_classifier, DISTILBERT),
    ),
    fine_tuning(
        "gpt2-lora",
        "run_clm",
        """--model_name_or_path {files}/gpt2-lora --block_size 256 --learning_rate 3e-3
        --train_file {data}/wikitext2/valid.txt --validation_file {data}/wikitext2/test.txt""",
        speed_goal=1.4,
        memory_goal=0.5,
        tolerance=0.001,
        without_dropout=zeroing("embd_pdrop", "attn_pdrop", "resid_pdrop"),
        sizes={"batch": (4, 1), "train": (16, 2), "eval": (4, 1)},
        needs=(DATA / "wikitext2",),
        checkpoint=GPT2,
        prepare=lambda: inputs.once("gpt2-lora", inputs.gpt2_adapter, GPT2),
    ),
    fine_tuning(
        "t5-beams",
        "run_summarization",
        f"""--model_name_or_path {T5} --source_prefix 'summarize: ' --learning_rate 1e-3
        --max_source_length 192 --max_target_length 48 --predict_with_generate --num_beams 4
        --train_file {{data}}/dialogsum/train.jsonl
        --validation_file {{data}}/dialogsum/validation.jsonl""",
        speed_goal=1.5,
        memory_goal=0.7,
        tolerance=0.001,
        # In one batch, since the peer averages the batches' losses, and we the tokens'.
        without_dropout=zeroing("dropout_rate") + " --per_device_eval_batch_size {eval}",
        sizes={"batch": (8, 2), "train": (32, 4), "eval": (16, 2)},
        needs=(DATA / "dialogsum",),
        checkpoint=T5,
    ),
    image_job(
        "vit",
        "google/vit-base-patch16-224",
        "--learning_rate 2e-4",
        {"batch": (8, 1), "train": (24, 2), "eval": (8, 2)},
        peer_flags="--use_preprocessor",
        tolerance=0.02,  # The sides' pixels differ slightly, and Adam's first steps magnify that.
    ),
    image_job(
        "resnet50",
        "microsoft/resnet-50",
        "--learning_rate 1e-3",
        {"batch": (16, 4), "train": (80, 8), "eval": (32, 8)},
        peer_flags="--use_preprocessor --channels_last",
        tolerance=0.03,
    ),
    fine_tuning(
        "wav2vec2",
        "run_speech_recognition_ctc",
        f"""--model_name_or_path {WAV2VEC2} --tokenizer_name_or_path {WAV2VEC2}
        --learning_rate 3e-5 --train_file {{files}}/utterances/train.csv
        --validation_file {{files}}/utterances/test.csv""",
        speed_goal=1.3,
        memory_goal=0.7,
        tolerance=0.01,
        sizes={"batch": (4, 2), "train": (20, 4), "eval": (12, 2)},
        needs=(DATA / "digits.tar.gz",),
        checkpoint=WAV2VEC2,
        prepare=lambda: inputs.once("utterances", inputs.utterances),
    ),
    generation(1, PROMPTS[:3]),
    generation(8, 2 * PROMPTS),
]
