"""Normalisers, Unigram, tokenizers' files and BPE training, against Hugging Face's libraries."""

import gzip
import json
import random
import struct
import unicodedata

import pytest
from auto_tokenizing import check_characters, check_folder, check_saved
from binding import ffi
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from tokenizing import awkward_lines, check_lines, ints, read

MARKS = ["a\u0301\u0323", "\u1e69", "\u0344", "\u212b", "\u1112\u1161\u11ab", "\u0958", "\u0600a"]
LINES = awkward_lines(150, [*MARKS, "\u0323", "™\u200d™\u0301", "ab", "aab", "ǅ"])


def texts(items):
    """A list that ends with NULL, and what must outlive it."""
    kept = [ffi.new("char[]", str(item).encode()) for item in items]
    return ffi.new("char *[]", [*kept, ffi.NULL]), kept


def charsmap(replacements):
    """A double-array trie in which each node has 256 units to itself."""
    units, blob = [256 << 10] + [0] * 511, b""
    for key, text in replacements.items():
        at = 0
        for byte in key.encode():
            at ^= units[at] >> 10 ^ byte
            if not units[at]:
                units[at] = (at ^ len(units)) << 10 | byte
                units += [0] * 256
        units[at] |= 256
        units[at ^ units[at] >> 10] = 1 << 31 | len(blob)
        blob += text.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + blob


REPLACEMENTS = {"\x01": "", "ﬁ": "fi", "e\u0301": "é", "™": "TM", "\r": " ", "\n": " ", "½": "1/2"}
NORMALIZERS = {
    "bert": normalizers.BertNormalizer(),
    "cased bert": normalizers.BertNormalizer(lowercase=False),
    "accented bert": normalizers.BertNormalizer(False, False, False, True),
    "nfd": normalizers.NFD(),
    "nfc": normalizers.NFC(),
    "lowercase": normalizers.Lowercase(),
    "accents": normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()]),
    "strip": normalizers.Strip(),
    "strip left": normalizers.Strip(right=False),
    "llama": normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
    "replace": normalizers.Sequence(
        [normalizers.Replace("ab", "中b"), normalizers.Replace("é", "")]
    ),
    "spaces": normalizers.Replace(Regex(" {2,}"), " "),
    "white space": normalizers.Replace(Regex(r"\s+"), "__"),
    "charsmap": normalizers.Precompiled(charsmap(REPLACEMENTS | {"\u0600": "?", "a\u0301": "xyz"})),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_each_normalised_character_and_its_place(tk, name):
    normalizer = NORMALIZERS[name]
    characters = sorted(set("".join(map(normalizer.normalize_str, LINES))))
    theirs = Tokenizer(models.BPE({c: i for i, c in enumerate(characters)}, []))
    theirs.normalizer = normalizer
    check_lines(tk, read(tk, theirs.to_str()), theirs, LINES)


def test_normal_forms_of_all_characters_that_decompose(tk):
    old = unicodedata.ucd_3_2_0  # which `tokenizers` knows too
    every = map(chr, [*range(1, 0xAD00), *range(0xF900, 0x30000)])
    text = "".join(c for c in every if old.normalize("NFD", c) != c or old.combining(c))
    vocabulary = {
        c: ord(c) for c in text + "".join(unicodedata.normalize(f, text) for f in ("NFD", "NFC"))
    }
    for form in "NFD", "NFC":
        model = {"type": "BPE", "vocab": vocabulary, "merges": []}
        ours = read(tk, json.dumps({"normalizer": {"type": form}, "model": model}))
        assert "".join(map(chr, ints(tk, tk.encode(ours, text)))) == unicodedata.normalize(
            form, text
        )


@pytest.mark.parametrize("seed", range(4))
def test_unigram_with_ties_and_unknowns(tk, seed):
    rng = random.Random(seed)
    text = "".join(LINES).replace(" ", "▁")
    starts = [rng.randrange(len(text)) for _ in range(500)]
    tokens = ["<unk>", *sorted({text[at : at + rng.randrange(1, 5)] for at in starts})]
    tokens += [f"<0x{byte:02X}>" for byte in range(240)]
    theirs = Tokenizer(models.Unigram([(t, -rng.randrange(1, 9) / 2) for t in tokens], 0, seed > 1))
    if seed % 2:
        theirs.pre_tokenizer = pre_tokenizers.Metaspace()
    check_lines(tk, read(tk, theirs.to_str()), theirs, [*LINES, "<unk>", "a<unk>\u4e09"])


def trained(lines=None, files=None, size=500, special=("<|endoftext|>",), min_frequency=0):
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_frequency,
        special_tokens=list(special),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    if files:
        theirs.train([str(file) for file in files], trainer)
    else:
        theirs.train_from_iterator(lines, trainer)
    return theirs


def check_same_model(tk, ours, theirs, folder):
    tk.save_tokenizer(ours, folder)
    found = json.loads((folder / "tokenizer.json").read_text())["model"]
    expected = json.loads(theirs.to_str())["model"]
    assert found["merges"] == expected["merges"]
    assert found["vocab"] == expected["vocab"]


def test_training_gives_the_same_merges(tk, rng, tmp_path):
    lines = ["".join(rng.choices("aaab c", k=rng.randrange(60))) for _ in range(40)]
    lines += awkward_lines(50, seed=rng.random())
    size, least = rng.choice([258, 400, 5000]), rng.randrange(4)
    given, special = texts(lines), texts(["</s>", "ab"])
    ours = tk.train_bpe(
        texts=given[0], vocabulary=size, min_frequency=least, special_tokens=special[0]
    )
    check_same_model(tk, ours, trained(lines, None, size, ["</s>", "ab"], least), tmp_path)


def test_training_on_files_and_saving(tk, tmp_path):
    data = "\n".join(awkward_lines(6000)).lstrip("\ufeff").encode() * 2
    (tmp_path / "a.txt").write_bytes(data)
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    files = texts([tmp_path / "a.txt", tmp_path / "a.gz"])
    ours = tk.train_bpe(files=files[0], vocabulary=900)
    check_same_model(tk, ours, trained(files=[tmp_path / "a.txt"] * 2, size=900), tmp_path)
    check_saved(tk, ours, tmp_path / "saved", [*LINES[:60], "a<|endoftext|>b"])


def write_json(folder, **files):
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


OPTIONS = {"content": "<m>", "lstrip": True, "rstrip": False, "normalized": False}
FOLDERS = [
    ("bert", {}),
    ("distilbert", {"tokenizer_config": {"do_lower_case": False, "max_len": 77}}),
    ("bert", {"tokenizer_config": {"strip_accents": False, "tokenize_chinese_chars": False}}),
    ("bert", {"added_tokens": {"Fox": 400}, "special_tokens_map": {"mask_token": OPTIONS}}),
    ("gpt2", {}),
    ("gpt2", {"tokenizer_config": {"add_prefix_space": True, "pad_token": "<m>"}}),
    ("gpt2", {"tokenizer_config": {"add_bos_token": True, "additional_special_tokens": ["<m>"]}}),
    ("roberta", {"tokenizer_config": {"model_max_length": 512}}),
    (
        "bart",
        {"tokenizer_config": {"add_prefix_space": True, "added_tokens_decoder": {"400": OPTIONS}}},
    ),
]


@pytest.mark.parametrize(("family", "files"), FOLDERS)
def test_older_files_load_as_with_auto_tokenizer(tk, tmp_path, family, files):
    write_json(tmp_path, config={"model_type": family}, **files)
    if family.endswith("bert"):
        letters = sorted(set("".join("".join(LINES).split())))[:150]
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{c}" for c in letters), "the"]
        tokens += [f"[unused{i}]" for i in range(400 - len(tokens))]
        (tmp_path / "vocab.txt").write_text("\n".join(tokens) + "\n")
    else:
        trained(LINES, size=400, special=["<s>", "<pad>", "</s>", "<unk>"]).model.save(
            str(tmp_path)
        )
    lines = awkward_lines(50, ["<m>", "[MASK]", "<mask>", "</s>", "<|endoftext|>", "[SEP]"])
    check_saved(tk, check_folder(tk, tmp_path, lines), tmp_path / "saved", lines)


def test_the_config_corrects_tokenizer_json(tk, tmp_path):
    theirs = trained(LINES)
    theirs.post_processor = processors.ByteLevel(trim_offsets=False)
    theirs.decoder = decoders.ByteLevel()
    theirs.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True, "pad_token": "<m>"}
    write_json(tmp_path, tokenizer_config=config | {"model_max_length": 1e30})
    check_folder(tk, tmp_path, [*LINES[:50], "a <m> b"])


SPEECH = ["hello all", " it's  é ", "", "a|b", "x <unk> y [UNK] z", "a [PAD] b<pad>b", "Zoo ch"]


@pytest.mark.parametrize("lowers", [False, True])
def test_characters_for_speech(tk, tmp_path, lowers):
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABEHLOÉ'", "CH"]
    write_json(
        tmp_path, config={"model_type": "wav2vec2"}, tokenizer_config={"do_lower_case": lowers}
    )
    write_json(tmp_path, vocab={token: i for i, token in enumerate(tokens)})
    lines = [*SPEECH[:-1], "HELLO CH ALL"]
    ours = tk.load_tokenizer(tmp_path)
    check_characters(tk, ours, tmp_path, lines)
    tk.save_tokenizer(ours, tmp_path / "saved")
    check_characters(tk, tk.load_tokenizer(tmp_path / "saved"), tmp_path / "saved", lines)


def test_characters_from_transcripts(tk, tmp_path):
    transcripts = texts(SPEECH[:2])
    ours = tk.ctc_tokenizer(transcripts[0])
    tk.save_tokenizer(ours, tmp_path)
    assert list(json.loads((tmp_path / "vocab.json").read_text())) == [
        *"|'aehilosté",
        "[UNK]",
        "[PAD]",
    ]
    check_characters(tk, ours, tmp_path, SPEECH)
    theirs = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert all(theirs.encode(line).ids == ints(tk, tk.encode(ours, line)) for line in SPEECH)
