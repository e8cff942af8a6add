"""Holds a tokenizer against the `tokenizers` package, and makes awkward lines to do it on."""

import random
import unicodedata
from itertools import accumulate

from binding import ffi, lib

FIELDS = ["ids", "type_ids", "attention_mask", "special_mask", "sequence_ids", "word_ids"]
TRUNCATIONS = ["longest_first", "only_first", "only_second"]
WORDS = (
    "the quick Brown fox don't I'LL we've 'S 're do not . , ?! ... -- 12 3.14159 x_1 $5 "
    "café cafe\u0301 İstanbul Straße ΟΔΟΣ Ёж 中文 日本語の 한국어 हिन्दी ไทย عربي Việt "
    "½ ٣٤ ² Ⅷ ﬁ Ａｂ ｶﾞ ▁ Ġ ## “so” — ¿ € \ufffd '\u017f <0x41> f(x)->y[0]; 😀 👍🏽 🇫🇷 "
)
PARTS = [
    *WORDS.split(),
    *["👨\u200d👩\u200d👧", "❤\ufe0f", "\u200b", "\ufeff", "\xad", "\x01", "\x1c", "\x7f"],
    *["\t", "\n", "\r\n", "\n\n", "  ", "   ", "\xa0", "\u3000", "\u2009", "\u2028", "\x85", "\v"],
]


def awkward_lines(count, extras=(), seed=0):
    rng = random.Random(seed)
    parts = PARTS + list(extras) * 2
    return [
        "".join(rng.choice(parts) + rng.choice(["", " "]) for _ in range(rng.randrange(14)))
        for _ in range(count)
    ]


def read(tk, text):
    data = ffi.from_buffer(text.encode())
    return tk.read_tokenizer({"path": ffi.NULL, "data": data, "size": len(data)})


def ints(tk, x):
    return ffi.unpack(lib.tk_ints(tk.handle, x), lib.tk_numel(tk.handle, x))


def our_rows(tk, tokenizer, text, **desc):
    """A dict of lists for each window. `text` may be bytes, or a list of words."""
    if isinstance(text, list):
        words = [ffi.new("char[]", word.encode()) for word in text]
        text, desc["words"] = ffi.NULL, ffi.new("char *[]", [*words, ffi.NULL])
    scope = lib.tk_scope_begin(tk.handle)
    tokens = tk.tokenize(tokenizer, text, **desc)
    found = {name: ints(tk, getattr(tokens, name)) for name in FIELDS}
    offsets = ints(tk, tokens.offsets)
    found["offsets"] = list(zip(offsets[::2], offsets[1::2], strict=True))
    rows = tk.shape_of(tokens.ids).dims[0] if desc.get("overflow") else 1
    lib.tk_scope_end(tk.handle, scope)
    length = len(found["ids"]) // rows
    return [
        {name: values[row * length : (row + 1) * length] for name, values in found.items()}
        for row in range(rows)
    ]


def byte_places(text):
    return [0, *accumulate(len(character.encode()) for character in text)]


def their_row(encoding, text, pair=None):
    """Their offsets count characters, and ours bytes."""
    words = [-1 if word is None else word for word in encoding.word_ids]
    sequences = [
        -1 if word < 0 else sequence
        for word, sequence in zip(words, encoding.sequence_ids, strict=True)
    ]
    is_split = isinstance(text, list)
    first = [byte_places(word) for word in (text if is_split else [text])]
    second = byte_places(pair or "")
    offsets = []
    for (start, end), word, sequence in zip(encoding.offsets, words, sequences, strict=True):
        places = [0] if word < 0 else second if sequence == 1 else first[word * is_split]
        offsets.append((places[start], places[end]))
    lists = [encoding.ids, encoding.type_ids, encoding.attention_mask, encoding.special_tokens_mask]
    return dict(zip(FIELDS, [*lists, sequences, words], strict=True), offsets=offsets)


def check_rows(found, expected, *case):
    assert len(found) == len(expected), f"{len(found)} rows, not {len(expected)}, for {case!a}"
    for row, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for name, values in theirs.items():
            assert ours[name] == values, f"{name}[{row}] of {case!a}: {ours[name]}, not {values}"


def check_decoding(tk, ours, theirs, ids):
    scope = lib.tk_scope_begin(tk.handle)
    x = tk.from_ints([*ids, 0], {"rank": 1, "dims": [len(ids)]})
    for skips in (False, True):
        expected = theirs.decode(ids, skip_special_tokens=skips).replace("\0", "\ufffd")
        assert ffi.string(tk.decode(ours, x, skip_special_tokens=skips)).decode() == expected, (
            ids,
            expected,
        )
    lib.tk_scope_end(tk.handle, scope)


def check_lines(tk, ours, theirs, lines):
    theirs.no_truncation()
    theirs.no_padding()
    for line in lines:
        expected = their_row(theirs.encode(line), line)
        check_rows(our_rows(tk, ours, line), [expected], line)
        assert ints(tk, tk.encode(ours, line)) == expected["ids"]
        check_decoding(tk, ours, theirs, expected["ids"])


def damaged(line, rng):
    """A tenth of the bytes are changed. It draws again if that spells a recent combining mark,
    since the tables of `tokenizers` lack some of those: see docs/tokenizers.md."""
    while True:
        data = bytes(rng.randrange(1, 256) if rng.random() < 0.1 else b for b in line.encode())
        new = set(data.decode(errors="replace")) - set(line)
        marks = [c for c in new if unicodedata.category(c) == "Mn"]
        if all(unicodedata.ucd_3_2_0.category(c) == "Mn" for c in marks):
            return data


def check_odd_input(tk, ours, theirs, lines):
    """Words that are already split, bad UTF-8, and ids at random."""
    rng = random.Random(0)
    theirs.no_truncation()
    theirs.no_padding()
    for line in lines:
        words = line.split(" ")
        expected = their_row(theirs.encode(words, is_pretokenized=True), words)
        check_rows(our_rows(tk, ours, words), [expected], words)
        data = damaged(line, rng)
        expected = theirs.encode(data.decode(errors="replace")).ids
        assert our_rows(tk, ours, data)[0]["ids"] == expected, data
        ids = [rng.randrange(theirs.get_vocab_size() + 2) for _ in range(8)]
        check_decoding(tk, ours, theirs, ids)


def check_windows(tk, ours, theirs, lines):
    """Pairs and single texts, with each way to truncate, overflow and pad."""
    rng = random.Random(0)
    info = tk.tokenizer_info_of(ours)
    pad = info.pad if info.pad >= 0 else max(info.eos, 0)
    for text, other in zip(lines, reversed(lines), strict=True):
        theirs.no_truncation()
        theirs.no_padding()
        # Without a post-processor, their later windows do not tell the texts of a pair apart.
        pair = other if rng.random() < 0.7 and theirs.post_processor else None
        way = rng.randrange(3 if pair is not None else 2)
        whole = [pair or "", text][way - 1] if way else ""
        length = rng.randrange(12, 40) + len(theirs.encode(whole))
        stride, is_left, is_bare = rng.randrange(4), rng.random() < 0.5, rng.random() < 0.3
        theirs.enable_truncation(length, stride=stride, strategy=TRUNCATIONS[way])
        theirs.enable_padding(length=length, pad_id=pad, direction=["right", "left"][is_left])
        encoding = theirs.encode(text, pair, add_special_tokens=not is_bare)
        expected = [their_row(e, text, pair) for e in [encoding, *encoding.overflowing]]
        for row in expected[1:]:  # here they forget the type that the template gives the pair
            types = dict(zip(expected[0]["sequence_ids"], expected[0]["type_ids"], strict=True))
            both = zip(row["sequence_ids"], row["type_ids"], strict=True)
            row["type_ids"] = [types[1] if sequence == 1 else kind for sequence, kind in both]
        desc = {"max_length": length, "truncation": way, "stride": stride, "pad": True}
        desc |= {"pad_left": is_left, "no_special_tokens": is_bare}
        desc["pair"] = ffi.NULL if pair is None else pair
        check_rows(our_rows(tk, ours, text, **desc), expected[:1], text, desc)
        check_rows(our_rows(tk, ours, text, overflow=True, **desc), expected, text, desc)
