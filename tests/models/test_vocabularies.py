"""Real checkpoints' tokenizers, from each kind of file, against AutoTokenizer."""

import random
import shutil
import unicodedata
from pathlib import Path

import pytest
from auto_tokenizing import check_characters, check_folder, check_info, check_saved
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizing import awkward_lines, check_lines, read
from transformers import AutoTokenizer

LINES = awkward_lines(
    1000, ["<extra_id_0>", "</s>", "<mask>", "[MASK]", "<|endoftext|>", "<|im_end|>"]
)


def mixed_scripts(count):
    """Characters of Unicode 3.2 at random, with many marks, joiners and emoji among them."""
    rng = random.Random(0)
    old = [c for c in map(chr, range(1, 0x3400)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    pools = [old, old, "aeo  ", "\u0301\u0323\u200d\ufe0f\u0600\r\n\x01", "™‼😀🇫🇷ﬁｶﾞ각각"]
    return ["".join(rng.choice(rng.choice(pools)) for _ in range(20)) for _ in range(count)]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_unigram_and_its_charsmap(tk, name):
    text = Path(hf_hub_download(name, "tokenizer.json")).read_text()
    check_lines(tk, read(tk, text), Tokenizer.from_str(text), LINES + mixed_scripts(5000))


@pytest.mark.parametrize(
    "name",
    [
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "distilbert/distilbert-base-cased-distilled-squad",
        "google-bert/bert-base-uncased",
        "sentence-transformers/all-MiniLM-L6-v2",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "facebook/bart-large-cnn",
        "google-t5/t5-small",
        "google/flan-t5-small",
    ],
)
def test_by_name_and_saved_again(tk, tmp_path, name):
    check_saved(tk, check_folder(tk, name, LINES), tmp_path, LINES[:100])


def test_a_class_does_not_replace_the_steps_of_tokenizer_json(tk, tmp_path):
    """AutoTokenizer builds GPT-2's pre-tokenizer here, and so loses the file's step for digits."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ours = tk.load_tokenizer(name)
    check_info(tk, ours, AutoTokenizer.from_pretrained(name))
    check_lines(tk, ours, Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")), LINES)
    check_saved(tk, ours, tmp_path, LINES[:100])


@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_from_vocabulary_and_merges_alone(tk, tmp_path, name):
    for file in "config.json", "vocab.json", "merges.txt":
        shutil.copy(hf_hub_download(name, file), tmp_path / file)
    check_folder(tk, tmp_path, LINES)


def test_wav2vec2(tk, tmp_path):
    name = "facebook/wav2vec2-base-960h"
    lines = ["A MAN'S  WELL ", "HI <unk> THERE</s>", *(line.upper() for line in LINES[:200])]
    ours = tk.load_tokenizer(name)
    check_characters(tk, ours, name, lines)
    tk.save_tokenizer(ours, tmp_path)
    check_characters(tk, ours, tmp_path, lines)


def test_a_saved_model_keeps_its_older_files(tk, tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    loaded = tk.from_pretrained(name)
    tk.save_model(loaded.model, tmp_path)
    check_lines(
        tk, loaded.tokenizer, AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer, LINES
    )
