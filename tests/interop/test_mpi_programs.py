"""The task programs and the examples under mpirun, against one process."""

import json
import random
import struct
import subprocess
import wave

import pytest
from binding import BUILD, ROOT
from mpi import OPEN_MPI

LETTERS = "bcdefghijklmnopq"
# Batches of 4 leave one of two replicas with a short batch or with none.
ROWS = {"train": 19, "validation": 10, "test": 13}
BLOCKS = "num_hidden_layers=2,num_attention_heads=2,hidden_size=16,intermediate_size=16"
PLAIN = f"{BLOCKS},hidden_dropout_prob=0,attention_probs_dropout_prob=0,initializer_range=0.3"
WORDS = "vocab_size=21,max_position_embeddings=32"
MODELS = {
    "bert": f"{WORDS},{PLAIN}",
    "gpt2": f"{WORDS},n_layer=2,n_head=2,n_embd=16,attn_pdrop=0,embd_pdrop=0,resid_pdrop=0,"
    "bos_token_id=2,eos_token_id=3",
    "t5": "vocab_size=21,num_layers=1,num_heads=2,d_model=16,d_kv=8,d_ff=16,dropout_rate=0,"
    "eos_token_id=3",
    "bart": f"{WORDS},d_model=16,encoder_layers=1,decoder_layers=1,encoder_attention_heads=2,"
    "decoder_attention_heads=2,encoder_ffn_dim=16,decoder_ffn_dim=16,dropout=0,init_std=0.3,"
    "pad_token_id=0,bos_token_id=2,eos_token_id=3",
    "vit": f"{PLAIN},image_size=8,patch_size=4",
    "wav2vec2": f"{BLOCKS},conv_dim=[8 8],conv_kernel=[16 4],conv_stride=[16 4],"
    "num_conv_pos_embeddings=3,num_conv_pos_embedding_groups=2,classifier_proj_size=8,"
    "feat_extract_norm=layer,mask_time_prob=0,layerdrop=0,hidden_dropout=0,activation_dropout=0,"
    "attention_dropout=0,final_dropout=0",
}
GENERATION = "--max_source_length 16 --max_target_length 6 --num_beams 2 --predict_with_generate"
# Each with its family, its own flags, and the file of its predictions.
PROGRAMS = {
    "run_clm": ("gpt2", "--block_size 8", None),
    "run_mlm": ("bert", "--max_seq_length 16 --mlm_probability 0.3 --line_by_line", None),
    "run_glue": ("bert", "--task_name mrpc --max_seq_length 24", "predict_results_mrpc.txt"),
    "run_ner": ("bert", "--text_column_name words --label_column_name marks", "predictions.txt"),
    "run_swag": ("bert", "--max_seq_length 24", "predict_results.txt"),
    "run_qa": ("bert", "--max_seq_length 10 --doc_stride 2", "predict_predictions.json"),
    "run_summarization": (
        "t5",
        f"{GENERATION} --text_column text --summary_column sent1",
        "generated_predictions.txt",
    ),
    "run_translation": (
        "bart",
        f"{GENERATION} --source_lang en --target_lang ro",
        "generated_predictions.txt",
    ),
    "run_image_classification": ("vit", "", "predict_results.txt"),
    "run_audio_classification": ("wav2vec2", "--attention_mask true", "predict_results.txt"),
    "run_speech_recognition_ctc": (
        "wav2vec2",
        "--text_column_name sent2 --mask_time_prob 0 --layerdrop 0",
        "predict_results.txt",
    ),
}
REPLICAS = ["--replication_factor", 2]  # one process lets them take turns
PIPELINE = ["--pipeline_stages", 2, "--gradient_accumulation_steps", 2]


def sentence(rng, shortest=2, longest=8):
    return " ".join(rng.choices(LETTERS, k=rng.randint(shortest, longest)))


def row_for_all_tasks(rng, name, label):
    text = sentence(rng)
    # One or two full windows: the loss of a span depends on the padding, and so on the batches.
    context = " ".join(rng.choices(LETTERS, k=rng.choice([6, 10])))
    return {
        **{key: sentence(rng) for key in ["sentence1", "sentence2", "sent1"]},
        **{f"ending{i}": sentence(rng) for i in range(4)},
        "text": text,
        "sent2": sentence(rng, 1, 2),
        "label": label,
        "words": text.split(),
        "marks": [rng.choice(["O", "B-PER"]) for _ in text.split()],
        "id": name,
        "question": "q",
        "context": context,
        "answers": {"text": [context[-1]], "answer_start": [len(context) - 1]},
        "translation": {"en": text, "ro": sentence(rng)},
        "audio": f"{name}.wav",
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    rng = random.Random(0)
    (folder / "vocab.txt").write_text("\n".join(["[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]", *LETTERS]))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    for split, count in ROWS.items():
        rows = [row_for_all_tasks(rng, f"{split}{i}", i % 2) for i in range(count)]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for row in rows:
            image = folder / "images" / split / str(row["label"]) / f"{row['id']}.ppm"
            image.parent.mkdir(parents=True, exist_ok=True)
            image.write_bytes(b"P6\n8 8\n255\n" + rng.randbytes(8 * 8 * 3))
            with wave.open(str(folder / row["audio"]), "wb") as sound:
                sound.setparams((1, 2, 16000, 0, "NONE", ""))
                sound.writeframes(rng.randbytes(2 * 640))
    for part in ["train", "t10k"]:
        images = struct.pack(">4I", 0x803, 50, 28, 28) + rng.randbytes(50 * 28 * 28)
        (folder / f"{part}-images-idx3-ubyte").write_bytes(images)
        labels = struct.pack(">2I", 0x801, 50) + bytes(i % 10 for i in range(50))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)
    return folder


def run(program, ranks, folder, *flags):
    flags = [*map(str, flags), "--threads", "1", "--output_dir", str(folder)]
    if ranks == 1:
        done = subprocess.run(
            [BUILD / program, *flags], capture_output=True, text=True, check=False
        )
    else:
        done = OPEN_MPI.run(ranks, OPEN_MPI.program(program), *flags)
    assert done.returncode == 0, done.stderr
    return done


def scores(folder):
    results = json.loads((folder / "all_results.json").read_text())
    return {k: v for k, v in results.items() if not k.endswith(("_second", "runtime", "_seconds"))}


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def compare(program, folder, flags, layouts, file=None):
    """Returns what the runs printed, that of one process first."""
    runs = [run(program, 1, folder / "alone", *flags, *layouts[0])]
    for i, layout in enumerate(layouts):
        ours = folder / f"ranks{i}"
        runs.append(run(program, 2, ours, *flags, *layout))
        assert scores(ours) == pytest.approx(scores(folder / "alone"), rel=1e-4, abs=1e-6)
        assert names_in(ours) == names_in(folder / "alone")
        assert not file or (ours / file).read_text() == (folder / "alone" / file).read_text()
        assert len(runs[-1].stdout.splitlines()) == len(runs[0].stdout.splitlines())
    return runs


# A large epsilon keeps Adam from making whole steps of the rounding errors in gradients near zero.
TRAINING = ["--per_device_train_batch_size", 4, "--per_device_eval_batch_size", 4]
TRAINING += ["--learning_rate", 0.01, "--adam_epsilon", 1e-3]


def task_flags(program, data):
    family, own, _ = PROGRAMS[program]
    flags = ["--model_type", family, "--config_overrides", MODELS[family], *own.split()]
    flags += ["--dataset_name", data / "images" if family == "vit" else data]
    flags += [] if family in ["vit", "wav2vec2"] else ["--tokenizer_name", data]
    return [*flags, *TRAINING, "--do_train", "--do_eval", "--do_predict"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_task_program_gives_one_processs_scores_and_predictions(program, data, tmp_path):
    flags = [*task_flags(program, data), "--num_train_epochs", 1.5, "--warmup_ratio", 0.3]
    compare(program, tmp_path, flags, [REPLICAS, PIPELINE], PROGRAMS[program][2])


def test_a_programs_remarks_come_once(data, tmp_path):
    flags = [*task_flags("run_glue", data), "--max_steps", 1, "--max_seq_length", 5]
    assert run("run_glue", 2, tmp_path, *flags).stderr.count("Rows cut to 5 tokens") == 1


def test_the_best_model_is_chosen_by_a_programs_own_score(data, tmp_path):
    flags = [*task_flags("run_qa", data), "--eval_steps", 2, "--save_steps", 2, "--max_steps", 6]
    flags += ["--load_best_model_at_end", "--metric_for_best_model", "f1"]
    compare("run_qa", tmp_path, flags, [REPLICAS, PIPELINE], "eval_predictions.json")


def test_fashion_mnist(data, tmp_path):
    flags = ["--data_dir", data, "--model", "mlp", "--num_train_epochs", 1, *TRAINING]
    compare("fashion_mnist", tmp_path, flags, [REPLICAS, PIPELINE])


def test_tiny_gpt_prints_its_sample_once(data, tmp_path):
    flags = ["--train_file", data / "test.jsonl", "--block_size", 8, "--max_steps", 3, *TRAINING]
    flags += ["--prompt", "once", "--max_new_tokens", 12]
    runs = compare("tiny_gpt", tmp_path, flags, [REPLICAS, PIPELINE])
    assert len(runs[0].stdout) == len("once") + 12 + 1
    assert [done.stdout for done in runs] == [runs[0].stdout] * 3


def test_a_config_in_mmcvs_words(tmp_path):
    flags = [ROOT / "examples/configs/argmax.json", "duration=5ba"]
    edges = 'split_edges=[{"layer_to_call": 3, "ipu_id": 1}],executionStrategy=ShardedExecution'
    compare("train", tmp_path, flags, [["replicationFactor=2"], [edges, "accumulation_steps=2"]])
