"""Stored state on disk: whole or not there at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from streamlearn.errors import InputError
from streamlearn.state.container import MAGIC

MAX_FILE_BYTES = 64 * 2**30
# What a file name's 255 bytes leave.
_MAX_STEM_BYTES = 237


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, flush to the device, and rename. Raises OSError, leaving `path` as it was."""
    stem = os.fsdecode(os.fsencode(path.name)[:_MAX_STEM_BYTES])
    partial = path.with_name(f".{stem}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    # Some file systems can't flush a folder. The file is whole either way.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read_stored(path: Path) -> bytes:
    """Read a file of state, refusing any other at its first bytes. Raises InputError."""
    try:
        with path.open("rb") as file:
            check_stored(str(path), file.peek(len(MAGIC)), os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}") from None


def check_stored(location: str, start: bytes, size: int) -> None:
    """Raise InputError unless a file of this size, with these first bytes, can be state."""
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise InputError(f"{location} is not a streamlearn checkpoint")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{location} is larger than a checkpoint can be ({MAX_FILE_BYTES // 2**30} GiB)")
