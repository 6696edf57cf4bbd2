"""Chunks set aside on disk, so that looking ahead and shuffling take little memory."""

import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import msgspec
import numpy as np

from streamlearn.datafiles.chunks import Chunk
from streamlearn.errors import StreamlearnError

_BUCKETS = 64
_CHUNK_RECORDS = 4096
# A bucket larger than this is split into buckets again.
_BUCKET_BYTES = 16 * 2**20
_DECODER = msgspec.msgpack.Decoder(Chunk)


class Spool:
    """A nameless temporary file of chunks: write all, then read once. Blocks on the disk. Raises StreamlearnError."""

    def __init__(self, stack: ExitStack) -> None:
        try:
            self._file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        except OSError as error:
            raise _unwritable(error) from None
        self._sizes = array("q")
        self.size = 0
        self.records = 0

    def write(self, chunk: Chunk) -> None:
        data = memoryview(msgspec.msgpack.encode(chunk))
        self._sizes.append(len(data))
        self.size += len(data)
        self.records += len(chunk)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise _unwritable(error) from None

    def __iter__(self) -> Iterator[Chunk]:
        self._file.seek(0)
        for size in self._sizes:
            yield _DECODER.decode(self._file.read(size))
        self._file.close()


def _unwritable(error: OSError) -> StreamlearnError:
    return StreamlearnError(f"can't write a temporary file: {error.strerror}. Set TMPDIR to another folder")


def shuffled(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the same events in a uniformly random order, which depends on their number and sizes alone."""
    with ExitStack() as stack:
        spool = Spool(stack)
        for chunk in chunks:
            spool.write(chunk)
        done = 0
        for chunk in _shuffle(spool, np.random.default_rng(0)):
            done += len(chunk)
            chunk.progress = done / spool.records
            yield chunk


def _shuffle(spool: Spool, random: np.random.Generator) -> Iterator[Chunk]:
    if spool.size <= _BUCKET_BYTES:
        messages = [message for chunk in spool for message in _messages_of(chunk)]
        order = random.permutation(len(messages)).tolist()
        for start in range(0, len(order), _CHUNK_RECORDS):
            yield Chunk.of([messages[row] for row in order[start : start + _CHUNK_RECORDS]])
        return
    with ExitStack() as stack:
        buckets = [Spool(stack) for _ in range(_BUCKETS)]
        for chunk in spool:
            messages = _messages_of(chunk)
            assigned = (random.random(len(chunk)) * _BUCKETS).astype(np.int64)
            for bucket in np.unique(assigned):
                buckets[bucket].write(Chunk.of([messages[row] for row in np.flatnonzero(assigned == bucket).tolist()]))
        for bucket in buckets:
            yield from _shuffle(bucket, random)


def _messages_of(chunk: Chunk) -> list[tuple[bytes, bytes, int]]:
    return list(zip(chunk.keys, chunk.values, chunk.lines, strict=True))
