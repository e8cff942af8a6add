"""Holds tk_load_tokenizer and tk_save_tokenizer against AutoTokenizer."""

from binding import ffi
from tokenizers import Tokenizer
from tokenizing import check_lines, check_rows, ints, our_rows, their_row
from transformers import AutoTokenizer

ROLES = ["pad", "eos", "bos", "unk", "mask", "cls", "sep"]


def check_info(tk, ours, auto):
    info = tk.tokenizer_info_of(ours)
    expected = [getattr(auto, f"{role}_token_id") for role in ROLES]
    assert [getattr(info, role) for role in ROLES] == [-1 if i is None else i for i in expected]
    assert info.vocabulary == len(auto)
    assert info.max_length == (auto.model_max_length if auto.model_max_length < 2**31 else 0)


def check_folder(tk, folder, lines):
    """Ids, offsets, words, pairs, decoding and the special tokens. Returns our tokenizer."""
    ours, auto = tk.load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    check_info(tk, ours, auto)
    theirs = auto.backend_tokenizer
    check_lines(tk, ours, theirs, lines)
    for text, pair in zip(lines[:20], lines[20:40], strict=False):
        expected = their_row(theirs.encode(text, pair), text, pair)
        check_rows(our_rows(tk, ours, text, pair=pair), [expected], text, pair)
    return ours


def check_saved(tk, ours, folder, lines):
    tk.save_tokenizer(ours, folder)
    check_lines(tk, ours, Tokenizer.from_file(str(folder / "tokenizer.json")), lines)
    check_info(tk, ours, AutoTokenizer.from_pretrained(folder))
    check_folder(tk, folder, lines)


def check_characters(tk, ours, folder, lines):
    auto = AutoTokenizer.from_pretrained(folder)
    check_info(tk, ours, auto)
    for line in lines:
        ids = auto(line).input_ids
        x = tk.encode(ours, line)
        assert ints(tk, x) == ids, line
        for skips in (False, True):
            expected = auto.decode(ids, group_tokens=False, skip_special_tokens=skips)
            assert ffi.string(tk.decode(ours, x, skip_special_tokens=skips)).decode() == expected, (
                line
            )
