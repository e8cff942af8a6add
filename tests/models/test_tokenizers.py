"""The tokenizers of real checkpoints against the `tokenizers` package, on real lines."""

import gettext
import random
from contextlib import suppress
from pathlib import Path

import pytest
from binding import ROOT
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizing import awkward_lines, check_lines, check_odd_input, check_windows, read
from transformers import AutoTokenizer

NAMES = [
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-cased-distilled-squad",
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "facebook/bart-large-cnn",
    "google-t5/t5-small",
    "google/flan-t5-small",
]
WITHOUT_JSON = ["dslim/bert-base-NER", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"]


def lines_of(paths):
    texts = (path.read_text(errors="replace") for path in sorted(paths))
    return [line for text in texts for line in text.split("\n") if len(line) > 1]


def translations():
    for path in sorted(Path("/usr/share/locale").glob("*/LC_MESSAGES/glib20.mo")):
        with path.open("rb") as file, suppress(IndexError):  # from a header that is not sound
            yield from gettext.GNUTranslations(file)._catalog.values()


@pytest.fixture(scope="module")
def lines():
    """10,000 lines: sayings in five languages, programs' messages in many more, and code."""
    sources = [
        (lines_of(Path("/usr/share/games/fortunes").rglob("*.u8")), 4000),
        (list(translations()), 4500),
        (lines_of([*ROOT.glob("src/**/*.h"), *ROOT.glob("tests/**/*.py")]), 1500),
    ]
    if any(len(source) < count for source, count in sources):
        pytest.skip("needs Debian's fortunes, fortunes-{de,es,ru,zh} and libglib2.0-data")
    rng = random.Random(0)
    return [line for source, count in sources for line in rng.sample(source, count)]


@pytest.mark.parametrize("name", NAMES + WITHOUT_JSON)
def test_real_lines_match(tk, lines, name):
    if name in WITHOUT_JSON:
        ours = tk.load_tokenizer(name)
        theirs = AutoTokenizer.from_pretrained(name).backend_tokenizer
    else:
        text = Path(hf_hub_download(name, "tokenizer.json")).read_text()
        ours, theirs = read(tk, text), Tokenizer.from_str(text)
    added = [token.content for token in theirs.get_added_tokens_decoder().values()]
    awkward = awkward_lines(2000, added[:3] + added[-2:])
    check_lines(tk, ours, theirs, lines + awkward)
    check_odd_input(tk, ours, theirs, lines[::40] + awkward[:250])
    check_windows(tk, ours, theirs, lines[::40] + awkward[:250])
