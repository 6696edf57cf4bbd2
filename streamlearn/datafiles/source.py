"""A file's bytes: from a path or standard input, unpacked, and refused if they can't be a table."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, BinaryIO

from streamlearn.errors import InputError

STANDARD_INPUT = "-"
_HEAD_BYTES = 4096

_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_SAVE_AS_CSV = "save the sheet as CSV"
_REFUSALS = {
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|_rels/|docProps/|opendocument)": f"a spreadsheet: {_SAVE_AS_CSV}",
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook: {_SAVE_AS_CSV}",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive: unpack it, or pipe `unzip -p` into `-`",
    rb".{257}ustar[\x00 ]": "a tar archive: unpack it, or pipe `tar -xOf` into `-`",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard: pipe `zstdcat` into `-`",
    rb"\x1f\x8b|BZh[1-9]1AY&SY": "compressed twice: unpack it once",
    rb"ARROW1|Obj\x01|SQLite format 3|\x93NUMPY|\x89HDF": "in a binary format: export it as CSV or Parquet",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


class _Rewound(io.RawIOBase):
    """A stream whose first bytes were looked at. A pipe can't seek back to them."""

    def __init__(self, stream: BinaryIO) -> None:
        self.head = self._unread = stream.read(_HEAD_BYTES)
        self._stream = stream
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        data = data or self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class Source:
    """The unpacked bytes of a file. Every failure to read them is an InputError."""

    def __init__(self, path: str, stack: ExitStack) -> None:
        self.compression: str | None = None
        self._before_read = 0
        try:
            self.file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: SIM115
            if self.file.isatty():
                raise InputError("it is a terminal: pipe a file in, or name one")
            self._size = _size_of(self.file)
            self._packed = self._unpacked = _Rewound(self.file)
            for name, (magic, unpack) in _COMPRESSIONS.items():
                if re.match(magic, self._packed.head):
                    self.compression = name
                    self._unpacked = _Rewound(stack.enter_context(unpack(self._packed)))
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise self._explained(error) from None
        self._buffered = io.BufferedReader(self._unpacked)
        self.head = self._unpacked.head
        for magic, what in _REFUSALS.items():
            if re.match(magic, self.head, re.DOTALL):
                raise InputError(f"it is {what}")

    @property
    def seekable(self) -> bool:
        """Whether `file` holds these very bytes and can be read in any order."""
        return self._size is not None and self.compression is None

    @property
    def fraction_read(self) -> float | None:
        """The share of the file before the latest read, which readers hold back. None for a pipe."""
        return min(self._before_read / self._size, 1.0) if self._size else None

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end."""
        self._before_read = self._packed.position
        try:
            return self._buffered.read(size)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> InputError:
        if isinstance(error, EOFError):
            return InputError(f"the {self.compression} archive is truncated: copy or download it again")
        if isinstance(error, OSError) and error.strerror:
            return InputError(error.strerror.lower())
        return InputError(f"the {self.compression} archive is damaged: {error}")


def _size_of(file: BinaryIO) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None
