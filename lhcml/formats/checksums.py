"""Checksums: the seal that our files carry inside them, and a quick name for any file.

A seal is a piece of text in the file's own notes. It holds the file's size, and the XXH3 hash of
all its bytes with the hash's own digits set to 0.
"""

import mmap
from pathlib import Path

import xxhash

MARK, DIGITS = "lhcml-seal-", 16
BLANK = MARK + "0" * 2 * DIGITS  # what a writer puts where the seal goes, uncompressed
BLOCK, NAMING_BLOCKS, NAMING_BLOCK = 2**22, 16, 2**14


def of_file(path: Path, blanked: int | None = None) -> str:
    """The hash of all bytes, with DIGITS zeros in place of those at `blanked`."""
    state, left = xxhash.xxh3_64(), blanked or 0
    with path.open("rb") as file:
        while left and (block := file.read(min(left, BLOCK))):
            state.update(block)
            left -= len(block)
        if blanked is not None:
            state.update(b"0" * len(file.read(DIGITS)))
        while block := file.read(BLOCK):
            state.update(block)
    return state.hexdigest()


def name_of(path: Path) -> str:
    """A name that follows a file's content, from its size and blocks spread over all of it."""
    size, state = path.stat().st_size, xxhash.xxh3_64()
    if size <= NAMING_BLOCKS * NAMING_BLOCK:
        return of_file(path)
    state.update(str(size).encode())
    with path.open("rb") as file:
        for k in range(NAMING_BLOCKS):
            file.seek(k * (size - NAMING_BLOCK) // (NAMING_BLOCKS - 1))
            state.update(file.read(NAMING_BLOCK))
    return state.hexdigest()


def _find(path: Path, text: str) -> int:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(text.encode())


def seal(path: Path) -> None:
    """Fill in the blank seal of a finished file."""
    if (start := _find(path, BLANK)) < 0:
        raise RuntimeError("the file has no place for its checksum")
    with path.open("rb+", buffering=0) as file:
        file.seek(start + len(MARK))
        file.write(f"{path.stat().st_size:0{DIGITS}x}".encode())
        file.write(of_file(path).encode())


def verify(path: Path, seal: str) -> None:
    """Refuse a file whose bytes have changed. One of another size is another tool's new file."""
    size, expected = seal[len(MARK) : -DIGITS], seal[-DIGITS:]
    if int(size, 16) != path.stat().st_size:
        return
    if of_file(path, _find(path, seal) + len(seal) - DIGITS) != expected:
        raise ValueError("it is damaged: its checksum is not the one that it was written with")
