"""Writes gzip_fixtures.h: one IDX file, packed by zlib in each way that the reader must know."""

import gzip
import struct
import zlib
from pathlib import Path

SHAPE = (4, 10, 20)
STORED, FIXED, DYNAMIC = range(3)
GZIP_START = b"\x1f\x8b\x08"


def pixel(index: int) -> int:
    """As in test_idx.c. Runs, repeats and a skewed alphabet give every kind of symbol."""
    if index < 300:
        return 0
    return (index * index // 7 % 13) ** 2 if index < 790 else 255 - index % 5


def deflate(data: bytes, level: int = 9, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> bytes:
    packer = zlib.compressobj(level, wbits=-15, strategy=strategy)
    return packer.compress(data) + packer.flush()


def deflate_in_blocks(data: bytes) -> bytes:
    """A flush ends a block and adds an empty stored one. Matches reach back across them."""
    packer = zlib.compressobj(9, wbits=-15)
    first = packer.compress(data[:500]) + packer.flush(zlib.Z_SYNC_FLUSH)
    return first + packer.compress(data[500:]) + packer.flush()


def header_with_every_field() -> bytes:
    extra = b"tk\x02\x00\x00\x01"
    header = GZIP_START + b"\x1e" + bytes(6) + struct.pack("<H", len(extra)) + extra
    header += b"images.idx\0a comment\0"
    return header + struct.pack("<H", zlib.crc32(header) & 0xFFFF)


def member(data: bytes, stream: bytes, header: bytes = GZIP_START + bytes(7)) -> bytes:
    return header + stream + struct.pack("<II", zlib.crc32(data), len(data))


def of_kind(kind: int, stream: bytes) -> bytes:
    assert stream[0] >> 1 & 3 == kind
    return stream


def packings(idx: bytes) -> dict[str, bytes]:
    head, tail = idx[:401], idx[401:]
    return {
        "stored": member(idx, of_kind(STORED, deflate(idx, level=0))),
        "fixed": member(idx, of_kind(FIXED, deflate(idx, strategy=zlib.Z_FIXED))),
        "dynamic": member(idx, of_kind(DYNAMIC, deflate(idx, strategy=zlib.Z_HUFFMAN_ONLY))),
        "blocks": member(idx, deflate_in_blocks(idx)),
        "members": member(head, deflate(head)) + member(b"", deflate(b"")) + gzipped(tail),
        "fields": member(idx, deflate(idx), header_with_every_field()),
    }


def gzipped(data: bytes) -> bytes:
    return gzip.compress(data, mtime=0)


def long_codes() -> bytes:
    """Counts that grow like Fibonacci's give codes longer than the reader's quick table."""
    counts = [1, 2]
    while len(counts) < 15:
        counts.append(counts[-1] + counts[-2])
    values = b"".join(bytes([100 + value]) * count for value, count in enumerate(counts))
    idx = struct.pack(">4BII", 0, 0, 8, 2, 1, len(values)) + values
    return member(idx, of_kind(DYNAMIC, deflate(idx, strategy=zlib.Z_HUFFMAN_ONLY)))


def c_array(name: str, data: bytes) -> str:
    rows = (data[start : start + 19] for start in range(0, len(data), 19))
    lines = "".join("    " + " ".join(f"{byte:3}," for byte in row) + "\n" for row in rows)
    return f"\nstatic const unsigned char gzip_{name}[] = {{\n{lines}}};\n"


def main() -> None:
    pixels = bytes(pixel(index) for index in range(SHAPE[0] * SHAPE[1] * SHAPE[2]))
    idx = struct.pack(">4B3I", 0, 0, 8, 3, *SHAPE) + pixels
    text = "// Written by make_fixtures.py.\n// clang-format off\n#pragma once\n"
    for name, data in packings(idx).items():
        assert gzip.decompress(data) == idx
        text += c_array(name, data)
    text += c_array("long_codes", long_codes())
    Path(__file__).with_name("gzip_fixtures.h").write_text(text)


if __name__ == "__main__":
    main()
