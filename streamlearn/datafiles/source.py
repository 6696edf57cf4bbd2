"""A file's bytes: from a path or standard input, unpacked, and refused if they can't be a table."""

import io
import os
import re
import sys
import tempfile
from bz2 import BZ2File
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from gzip import GzipFile
from lzma import LZMAFile
from typing import IO, Any, cast

from xopen import xopen

from streamlearn.errors import InputError

STANDARD_INPUT = "-"
HEAD_BYTES = 2**20
_BLOCK_BYTES = 2**18

# By the class that xopen reads each with.
_COMPRESSIONS = {GzipFile: "gzip", BZ2File: "bzip2", LZMAFile: "xz", io.BufferedReader: "Zstandard"}
_REFUSALS = {
    rb"PK\x03\x04.{,4000}(\[Content_Types\]|xl/|_rels/|docProps/|opendocument)": "a spreadsheet: save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive: unpack it, or pipe `unzip -p` into `-`",
    rb".{257}ustar[\x00 ]": "a tar archive: unpack it, or pipe `tar -xOf` into `-`",
    rb"\x1f\x8b|BZh[1-9]1AY&SY|\x28\xb5\x2f\xfd": "compressed twice: unpack it once",
    rb"ARROW1|SQLite format 3|\x93NUMPY|\x89HDF": "in a binary format: export it as CSV or Parquet",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*+\[\s*+\{([^\n]*\}\s*+,\s*+\{|\s*\n)": "one JSON array: pipe `jq -c '.[]'` into `-`",
}


class _Nameless(io.BufferedReader):
    """Hides the file's name from xopen, which would trust a suffix over the content."""

    name = None


class Source:
    """A file's decompressed bytes, which start with `head`. It blocks on a pipe, and raises only InputError."""

    def __init__(self, path: str, stack: ExitStack) -> None:
        self.compression: str | None = None
        self._stack = stack
        # 0 for a pipe.
        self._size = 0
        with self._explained_errors():
            self._file: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: SIM115
            if self._file.isatty():
                raise InputError("it is a terminal: pipe a file in, or name one")
            with suppress(io.UnsupportedOperation):
                self._size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else 0
            packed = _Nameless(cast(Any, self._file))
            self._stream: Any = xopen(packed, "rb", threads=0)
            if self._stream is not packed:
                self.compression = next(name for kind, name in _COMPRESSIONS.items() if isinstance(self._stream, kind))
            self.head: bytes = self._stream.read(HEAD_BYTES)
        for magic, what in _REFUSALS.items():
            if re.match(magic, self.head, re.DOTALL):
                raise InputError(f"it is {what}")

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self.head), _BLOCK_BYTES):
            yield self.head[start : start + _BLOCK_BYTES]
        with self._explained_errors():
            while data := self._stream.read(_BLOCK_BYTES):
                yield data

    def fraction_read(self) -> float | None:
        """None for a pipe."""
        return min(self._file.tell() / self._size, 1.0) if self._size else None

    def seekable_file(self) -> IO[bytes]:
        """All the bytes, in place of iterating. A pipe or an archive is first copied to a temporary file."""
        file: IO[bytes] = self._file
        with self._explained_errors():
            if self.compression or not self._size:
                file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                file.writelines(self)
            file.seek(0)
        return file

    @contextmanager
    def _explained_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except EOFError:
            raise InputError(f"the {self.compression} archive is truncated: copy or download it again") from None
        except Exception as error:  # Each decompressor has exceptions of its own.
            cause = f"the {self.compression} archive is damaged: {error}" if self.compression else str(error)
            raise InputError((getattr(error, "strerror", None) or "").lower() or cause) from None
