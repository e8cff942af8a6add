"""Small tokenizers that the `tokenizers` package trains, read from their JSON."""

import json
import os

import pytest
from binding import ffi
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post
from tokenizing import awkward_lines, check_lines, check_odd_input, check_windows, read

os.environ["TOKENIZERS_PARALLELISM"] = "false"

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
ADDED = [
    AddedToken("<left>", lstrip=True, special=True),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<right>most", normalized=False),
    AddedToken("ox", single_word=True),
    AddedToken("é中", normalized=False),
]
LINES = awkward_lines(150, ["[SEP]", "[SE", "OX", *(token.content for token in ADDED)])
CLS, SEP = ("[CLS]", 2), ("[SEP]", 3)
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def trained(model, trainer, options=None, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    options = {"special_tokens": SPECIALS, "show_progress": False} | (options or {})
    lines = [line.replace("€", "").replace("語", "") for line in awkward_lines(100, seed=1)]
    tokenizer.train_from_iterator(lines, trainer(vocab_size=400, **options))
    tokenizer.add_tokens(ADDED)
    return tokenizer


def byte_level(pre_tokenizer, post_processor=None, **model):
    options = {"initial_alphabet": pre.ByteLevel.alphabet()}
    parts = {"pre_tokenizer": pre_tokenizer, "post_processor": post_processor}
    return trained(
        models.BPE(**model), trainers.BpeTrainer, options, decoder=decoders.ByteLevel(), **parts
    )


def split_then_bytes(pattern):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(False, True, False)])


def template():
    return post.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [CLS, SEP])


def with_byte_fallback():
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return trained(
        models.BPE(unk_token="[UNK]", fuse_unk=True, byte_fallback=True),
        trainers.BpeTrainer,
        {"special_tokens": SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]},
        pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False),
        decoder=decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)]),
    )


KINDS = {
    "gpt2": lambda: byte_level(pre.ByteLevel(False), post.ByteLevel(trim_offsets=False)),
    "roberta": lambda: byte_level(
        pre.ByteLevel(False), post.RobertaProcessing(SEP, CLS, add_prefix_space=False)
    ),
    "prefix_space": lambda: byte_level(pre.ByteLevel(True), post.RobertaProcessing(SEP, CLS)),
    "llama": lambda: byte_level(
        split_then_bytes(LLAMA), post.Sequence([post.ByteLevel(), template()]), ignore_merges=True
    ),
    "byte_fallback": with_byte_fallback,
    "suffixes": lambda: trained(
        models.BPE(unk_token="[UNK]", fuse_unk=True),
        trainers.BpeTrainer,
        {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "@@"},
        pre_tokenizer=pre.Whitespace(),
        decoder=decoders.BPEDecoder(),
    ),
    "no_unknown": lambda: trained(
        models.BPE(), trainers.BpeTrainer, pre_tokenizer=pre.WhitespaceSplit()
    ),
    "bert": lambda: trained(
        models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=12),
        trainers.WordPieceTrainer,
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        post_processor=post.BertProcessing(SEP, CLS),
        decoder=decoders.WordPiece(),
    ),
    "unigram": lambda: trained(
        models.Unigram(),
        trainers.UnigramTrainer,
        {"unk_token": "[UNK]"},
        pre_tokenizer=pre.Metaspace(),
        post_processor=template(),
        decoder=decoders.Metaspace(),
    ),
}

PRE_TOKENIZERS = [
    *(pre.Punctuation(behavior) for behavior in BEHAVIORS),
    *(pre.Split(" ", behavior, invert) for behavior in BEHAVIORS for invert in (False, True)),
    *(split_then_bytes(pattern) for pattern in (GPT2, LLAMA, LLAMA.replace("{1,3}", ""))),
    pre.Split("", "isolated"),
    pre.Split("..", "merged_with_next"),
    pre.Digits(True),
    pre.Digits(False),
    pre.Metaspace("_", "never"),
    pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
]


@pytest.mark.parametrize("kind", KINDS)
def test_all_that_is_known_of_each_token_matches(tk, kind):
    text = KINDS[kind]().to_str()
    ours, theirs = read(tk, text), Tokenizer.from_str(text)
    assert tk.tokenizer_info_of(ours).vocabulary == theirs.get_vocab_size()
    for token, number in theirs.get_vocab().items():
        if "\0" not in token:
            assert tk.token_id(ours, token) == number
            assert ffi.string(tk.token_text(ours, number)).decode() == token
    check_lines(tk, ours, theirs, LINES)
    check_odd_input(tk, ours, theirs, LINES[:60])
    check_windows(tk, ours, theirs, LINES[:60])


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS)
def test_words_are_cut_at_the_same_places(tk, pre_tokenizer):
    theirs = Tokenizer(models.WordLevel({"[UNK]": 0, "the": 1}, "[UNK]"))
    theirs.pre_tokenizer = pre_tokenizer
    check_lines(tk, read(tk, theirs.to_str()), theirs, LINES)


def test_merges_may_be_strings(tk):
    theirs = KINDS["gpt2"]()
    older = json.loads(theirs.to_str())
    older["model"]["merges"] = [" ".join(pair) for pair in older["model"]["merges"]]
    del older["model"]["type"]
    check_lines(tk, read(tk, json.dumps(older)), theirs, LINES)
