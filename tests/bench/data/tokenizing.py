"""Tokenizing lines against the `tokenizers` package, in CPU time on one thread.

The text is this project's docs, which are prose and code.
"""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[3]
TEXT = ROOT / "build" / "bench_data" / "lines.txt"
NAMES = ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"]


def ours(path):
    command = [ROOT / "build" / "bench_tokenizing", path, TEXT]
    return [float(word) for word in subprocess.check_output(command).split()]


def theirs(path, lines):
    start = time.process_time()
    tokenizer = Tokenizer.from_file(path)
    loaded = time.process_time()
    encodings = tokenizer.encode_batch(lines)
    seconds = time.process_time() - loaded
    return sum(map(len, encodings)), loaded - start, seconds


def compare():
    paragraphs = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md"))).split("\n\n")
    lines = [paragraph.replace("\n", " ") for paragraph in paragraphs] * 4
    TEXT.write_text("\n".join(lines) + "\n")
    megabytes = TEXT.stat().st_size / 1e6
    print("| Tokenizer | trainkit, MB/s | tokenizers, MB/s | Ratio | Loading, ms | Theirs, ms |")
    print("|---|---|---|---|---|---|")
    for name in NAMES:
        path = hf_hub_download(name, "tokenizer.json")
        we, they = np.median([(ours(path), theirs(path, lines)) for _ in range(3)], axis=0)
        assert we[0] == they[0]
        speeds = f"{megabytes / we[2]:.1f} | {megabytes / they[2]:.1f} | {they[2] / we[2]:.1f}"
        print(f"| {name} | {speeds} | {1e3 * we[1]:.0f} | {1e3 * they[1]:.0f} |")


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    TEXT.parent.mkdir(parents=True, exist_ok=True)
    compare()
