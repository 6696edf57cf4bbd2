"""A file's bytes: from a path or standard input, unpacked, and refused if they can't be a table."""

import io
import os
import re
import sys
from bz2 import BZ2File
from contextlib import ExitStack, suppress
from gzip import GzipFile
from lzma import LZMAFile
from typing import Any, cast

from xopen import xopen

from streamlearn.errors import InputError

STANDARD_INPUT = "-"
_HEAD_BYTES = 4096

# By the class that xopen reads each with.
_COMPRESSIONS = {GzipFile: "gzip", BZ2File: "bzip2", LZMAFile: "xz", io.BufferedReader: "Zstandard"}
_SAVE_AS_CSV = "save the sheet as CSV"
_REFUSALS = {
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|_rels/|docProps/|opendocument)": f"a spreadsheet: {_SAVE_AS_CSV}",
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook: {_SAVE_AS_CSV}",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive: unpack it, or pipe `unzip -p` into `-`",
    rb".{257}ustar[\x00 ]": "a tar archive: unpack it, or pipe `tar -xOf` into `-`",
    rb"\x1f\x8b|BZh[1-9]1AY&SY|\x28\xb5\x2f\xfd": "compressed twice: unpack it once",
    rb"ARROW1|Obj\x01|SQLite format 3|\x93NUMPY|\x89HDF": "in a binary format: export it as CSV or Parquet",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


class _Nameless(io.BufferedReader):
    """Hides the file's name from xopen, which would trust a suffix over the content."""

    name = None


class Source:
    """A file's decompressed bytes, for the readers. It blocks on a pipe, and raises only InputError."""

    def __init__(self, path: str, stack: ExitStack) -> None:
        self.compression: str | None = None
        # The share of the file before the latest read, which readers hold back. None for a pipe.
        self.fraction_read: float | None = None
        self._size = 0
        try:
            self.file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: SIM115
            if self.file.isatty():
                raise InputError("it is a terminal: pipe a file in, or name one")
            with suppress(io.UnsupportedOperation):
                self._size = os.fstat(self.file.fileno()).st_size if self.file.seekable() else 0
            packed = _Nameless(cast(Any, self.file), _HEAD_BYTES)
            unpacked: Any = xopen(packed, "rb", threads=0)
            if unpacked is not packed:
                self.compression = next(name for kind, name in _COMPRESSIONS.items() if isinstance(unpacked, kind))
            self._stream = io.BufferedReader(unpacked, _HEAD_BYTES)
            self.head = self._stream.peek()
        except Exception as error:  # Each decompressor has exceptions of its own.
            raise self._explained(error) from None
        for magic, what in _REFUSALS.items():
            if re.match(magic, self.head, re.DOTALL):
                raise InputError(f"it is {what}")

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end."""
        if self._size:
            self.fraction_read = min(self.file.tell() / self._size, 1.0)
        try:
            return self._stream.read(size)
        except Exception as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> InputError:
        if isinstance(error, EOFError):
            return InputError(f"the {self.compression} archive is truncated: copy or download it again")
        if isinstance(error, OSError) and error.strerror:
            return InputError(error.strerror.lower())
        return InputError(f"the {self.compression} archive is damaged: {error}" if self.compression else str(error))
