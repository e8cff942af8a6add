"""Writes src/data/tokenizers/unicode_tables.h to standard output.

The facts are those of the Unicode Character Database, as Python's `unicodedata` has them. The
`regex` package supplies the properties which that module lacks. unicode.h explains the layout.

    build/peers/bin/python tools/make_unicode_tables.py > src/data/tokenizers/unicode_tables.h
"""

import importlib
import unicodedata
from collections.abc import Iterable, Sequence

END = 0x32400  # unicode.h knows the few characters beyond by formula
ROW = 90
HANGUL = range(0xAC00, 0xD7A4)
EVERYTHING = "".join(map(chr, range(END)))


def in_categories(*prefixes: str) -> set[int]:
    return {ord(c) for c in EVERYTHING if unicodedata.category(c).startswith(prefixes)}


def matching(pattern: str) -> set[int]:
    return {ord(c) for c in importlib.import_module("regex").findall(pattern, EVERYTHING)}


def decompositions() -> dict[int, list[int]]:
    fields = {code: unicodedata.decomposition(chr(code)) for code in range(END)}
    return {
        code: [int(part, 16) for part in field.split()]
        for code, field in fields.items()
        if field and field[0] != "<" and code not in HANGUL
    }


def properties() -> list[set[int]]:
    """The characters of each flag, in the order of the flags in unicode.h."""
    unassigned = in_categories("Cn")  # `regex` may know a later version
    return [
        in_categories("L"),
        in_categories("N"),
        matching(r"\p{White_Space}"),
        matching(r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]") - unassigned,
        in_categories("P"),
        in_categories("Cc", "Cf", "Co"),
        in_categories("M"),
        in_categories("Mn"),
        matching(r"[\p{GCB=Control}\p{GCB=CR}\p{GCB=LF}]"),
        matching(r"[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]") - unassigned,
        matching(r"\p{GCB=Prepend}") - unassigned,
        matching(r"\p{Extended_Pictographic}"),
    ]


def share(values: Sequence[int], size: int) -> tuple[list[int], list[int]]:
    """Cuts values into blocks. Returns each block's number, and the distinct blocks in a row."""
    blocks: dict[tuple[int, ...], int] = {}
    starts = range(0, len(values), size)
    numbers = [blocks.setdefault(tuple(values[i : i + size]), len(blocks)) for i in starts]
    return numbers, [value for block in blocks for value in block]


def lowercase_runs() -> list[list[int]]:
    """First capital, last capital, and the first's small letter. If that follows its capital,
    the two kinds take turns in the run."""
    runs: list[list[int]] = []
    for code in range(128, END):
        small = ord(chr(code).lower()[0])
        step = 2 if small == code + 1 else 1
        if runs and runs[-1][1] + step == code and runs[-1][2] - runs[-1][0] == small - code:
            runs[-1][1] = code
        elif small != code:
            runs.append([code, code, small])
    return runs


def combining_runs() -> list[list[int]]:
    """First mark and class. A run lasts up to the next, and only its marks count."""
    runs = [[0, 0]]
    for code in sorted(in_categories("M")):
        if unicodedata.combining(chr(code)) != runs[-1][1]:
            runs.append([code, unicodedata.combining(chr(code))])
    return runs


def print_digits(name: str, comment: str, values: Iterable[int], width: int) -> None:
    digits = ""
    for value in values:
        assert 0 <= value < 64**width, name
        digits += "".join(chr(48 + (value >> 6 * i & 63)) for i in reversed(range(width)))
    print(f"\n// {comment}\nstatic const char tk__unicode_{name}[][TK__UNICODE_ROW + 1] = {{")
    for i in range(0, len(digits), ROW):
        row = digits[i : i + ROW].replace("\\", "\\\\").replace("??", "?\\?").replace("??", "?\\?")
        print(f'"{row}",')
    print("};")


def print_records(name: str, comment: str, records: Sequence[Sequence[int]]) -> None:
    print_digits(name, comment, (field for record in records for field in record), 3)
    print(f"#define TK__UNICODE_{name.upper()} {len(records)}")


def print_flags() -> None:
    flags = [0] * END
    for bit, codes in enumerate(properties()):
        for code in codes:
            flags[code] |= 1 << bit
    kinds, kind_flags = share(flags, 1)
    leaf_numbers, leaves = share(kinds, 8)
    twig_numbers, twigs = share(leaf_numbers, 16)
    for name, values in ("ascii_flags", flags[:128]), ("kind_flags", kind_flags):
        print(f"\nstatic const uint16_t tk__unicode_{name}[] = {{")
        for i in range(0, len(values), 16):
            print(" ".join(f"{value}," for value in values[i : i + 16]))
        print("};")
    print_digits("trunk", "A twig for each 128 characters.", twig_numbers, 2)
    print_digits("twigs", "16 leaves to a twig.", twigs, 2)
    print_digits("leaves", "The kinds of 8 characters to a leaf.", leaves, 1)


def print_mappings() -> None:
    parts = decompositions()
    pairs = [[code, *to] for code, to in parts.items() if len(to) == 2]
    singles = [[code, *to] for code, to in parts.items() if len(to) == 1]
    composed = [i for i, p in enumerate(pairs) if unicodedata.is_normalized("NFC", chr(p[0]))]
    composed.sort(key=lambda i: pairs[i][1:])
    print_records("capitals", "First, last, and the first's small letter.", lowercase_runs())
    print_records("classes", "The first mark of a run, and its combining class.", combining_runs())
    print_records("singles", "A character, and the one that it decomposes to.", singles)
    print_records("pairs", "A character, and the two that it decomposes to.", pairs)
    print_digits("composed", "The pairs that NFC composes, in order of their parts.", composed, 2)
    print(f"#define TK__UNICODE_COMPOSED {len(composed)}")


def main() -> None:
    print(f"// Facts from the Unicode Character Database {unicodedata.unidata_version},", end=" ")
    print("copyright Unicode, Inc., under the Unicode")
    print("// License v3. Made by tools/make_unicode_tables.py, and read by unicode.h.")
    print('#pragma once\n\n#include "base/platform.h"\n')
    print(f"#define TK__UNICODE_END {END:#x}\n#define TK__UNICODE_ROW {ROW}\n")
    print("// clang-format off", end="")
    print_flags()
    print_mappings()
    print("// clang-format on")


if __name__ == "__main__":
    main()
