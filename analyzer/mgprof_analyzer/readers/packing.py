"""Undoes what a file was wrapped in: compression, or the UTF-16 of PowerShell's redirection."""

from __future__ import annotations

import codecs
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct

from mgprof_analyzer.errors import InputError
from mgprof_analyzer.readers.limits import EXPANSION_ALLOWANCE, MAX_EXPANSION

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK_BYTES = 1 << 18
_ZSTD_BYTES = 1 << 12  # unpacks to at most 128 MiB
_MAX_LAYERS = 3  # a browser may compress a compressed download again

Blocks = Iterator[bytes]


class DamagedError(Exception):
    """A compressed stream ends early or is corrupt. What came before is good."""


def _gzip(file: BinaryIO) -> Blocks:
    """zlib itself, since the gzip module inflates 8 KB at a time."""
    data = file.read(_BLOCK_BYTES)
    while data.strip(b"\0"):
        member = zlib.decompressobj(wbits=31)
        while not member.eof:
            before = member.copy()
            try:
                block = member.decompress(data, 8 * _BLOCK_BYTES)
            except zlib.error as error:
                with suppress(zlib.error):  # a failed call returns nothing, so go up to the damage again
                    yield from (before.decompress(data[at : at + 1]) for at in range(len(data)))
                raise DamagedError from error
            if not (data or block):
                raise DamagedError
            yield block
            data = member.unused_data if member.eof else member.unconsumed_tail
            data = data or file.read(_BLOCK_BYTES)


def _stream_blocks(stream: Any, damage: type[Exception]) -> Blocks:
    try:
        while block := stream.read1(_BLOCK_BYTES):
            yield block
    except (EOFError, damage) as error:
        raise DamagedError from error


def _bzip2(file: BinaryIO) -> Blocks:
    import bz2

    return _stream_blocks(bz2.open(file), OSError)


def _xz(file: BinaryIO) -> Blocks:
    return _stream_blocks(lzma.open(file), lzma.LZMAError)


def zstd_blocks(file: BinaryIO) -> Blocks:
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
    data = file.read(_ZSTD_BYTES)
    while data:
        frame = decompressor.decompressobj()  # unlike the library's reader, it tells whether the frame ended
        while not frame.eof:
            if not data:
                raise DamagedError
            try:
                yield frame.decompress(data)
            except zstandard.ZstdError as error:
                raise DamagedError from error
            data = frame.unused_data or file.read(_ZSTD_BYTES)


def _utf16(file: BinaryIO) -> Blocks:
    blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
    return (text.encode() for text in codecs.iterdecode(blocks, "utf-16", errors="replace"))


_WRAPPINGS: dict[bytes, Callable[[BinaryIO], Blocks]] = {
    b"\x1f\x8b": _gzip,
    ZSTD_MAGIC: zstd_blocks,
    b"\x50\x2a\x4d\x18": zstd_blocks,  # pzstd starts with a skippable frame
    b"BZh": _bzip2,
    b"\xfd7zXZ": _xz,
    codecs.BOM_UTF16_LE: _utf16,
    codecs.BOM_UTF16_BE: _utf16,
}


class _Layer(io.RawIOBase):
    """Blocks as a file, which simply ends where they are damaged."""

    def __init__(self, blocks: Blocks, name: str, limit: int) -> None:
        self._blocks, self._name, self._allowance = blocks, name, limit
        self._block = memoryview(b"")
        self.is_damaged = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._block = self._block or memoryview(next(filter(None, self._blocks), b""))
        except DamagedError:
            self.is_damaged = True
        size = min(len(buffer), len(self._block))
        buffer[:size], self._block = self._block[:size], self._block[size:]
        self._allowance -= size
        if self._allowance < 0:
            raise InputError(f"{self._name} unpacks to more than {MAX_EXPANSION} times its size, the limit")
        return size


class Plain(Struct, frozen=True):
    """A file's plain content."""

    stream: io.BufferedReader
    layers: list[_Layer]

    @property
    def is_damaged(self) -> bool:
        return any(layer.is_damaged for layer in self.layers)


@contextmanager
def open_plain(path: Path, name: str) -> Iterator[Plain]:
    limit = EXPANSION_ALLOWANCE + MAX_EXPANSION * path.stat().st_size
    layers: list[_Layer] = []
    with ExitStack() as cleanup:
        stream = cleanup.enter_context(path.open("rb"))
        while len(layers) < _MAX_LAYERS:
            head = stream.peek(8)
            if not (unwrap := next((each for magic, each in _WRAPPINGS.items() if head.startswith(magic)), None)):
                break
            layers.append(_Layer(unwrap(stream), name, limit))
            stream = cleanup.enter_context(io.BufferedReader(layers[-1], _BLOCK_BYTES))
        yield Plain(stream, layers)
