"""LIBSVM and SVMlight: a label, then `index:value` for each feature that isn't zero."""

import re
from collections.abc import Iterator
from itertools import chain

import msgspec

from streamlearn.datafiles.table import BATCH_CELLS, MAX_COLUMNS, Batch, Table
from streamlearn.datafiles.text import Block, is_blank_or_comment, parse_lines
from streamlearn.errors import InputError

LINE = re.compile(r"([^\s:,;]++\s++)?((\d++|qid):[-+.\w]++\s*+)++(#.*)?", re.ASCII)
Pairs = dict[int, int | float]
_PAIRS = msgspec.json.Decoder(Pairs)


def open_libsvm(blocks: Iterator[Block], indices: set[int]) -> Table:
    """`indices` gathers those of all the parts so far."""
    sparse = (_noting_indices(parse_lines(block, _parse_row), indices) for block in blocks)
    first = next(sparse)
    return Table(
        format="LIBSVM",
        names=[*(f"f{index}" for index in range(min(indices), max(indices) + 1)), "label"],
        batches=(dense for batch in chain([first], sparse) for dense in _with_zeros(batch, indices)),
        open_ended=True,
        has_schema=False,
        declared={"label": []},
        indices=indices,
    )


def _noting_indices(sparse: Batch, indices: set[int]) -> Batch:
    for line, (_, pairs) in zip(sparse.lines, sparse.cells, strict=True):
        if not indices.issuperset(pairs):
            indices.update(pairs)
            if not 0 <= min(pairs) <= max(pairs) <= MAX_COLUMNS:
                raise InputError(f"line {line:,} has a feature index outside 0 to {MAX_COLUMNS:,}")
    return sparse


def _with_zeros(sparse: Batch, indices: set[int]) -> Iterator[Batch]:
    """The zeros are written out, because a feature that is absent from an event is missing."""
    zeros = dict.fromkeys(range(min(indices), max(indices) + 1), 0)
    yield Batch([], {}, sparse.faults)
    step = BATCH_CELLS // len(zeros)
    for start in range(0, len(sparse.lines), step):
        labels, rows = zip(*sparse.cells[start : start + step], strict=True)
        dense = zip(*((zeros | pairs).values() for pairs in rows), strict=True)
        columns = {f"f{index}": column for index, column in zip(zeros, dense, strict=True)}
        yield Batch(sparse.lines[start : start + step], columns | {"label": labels}, {})


def _parse_row(line: str) -> tuple[str, Pairs] | None:
    if is_blank_or_comment(line):
        return None
    words = line.partition("#")[0].split()
    label = "" if ":" in words[0] else words.pop(0)
    try:
        return label, _parse_pairs(words)
    except ValueError:
        raise InputError("it isn't a label followed by index:value pairs") from None


def _parse_pairs(words: list[str]) -> Pairs:
    try:
        return _PAIRS.decode('{"' + ',"'.join(words).replace(":", '":') + "}")
    except msgspec.DecodeError:
        # Numbers that JSON doesn't allow, such as `.5` and `nan`, and the query ids of SVMlight.
        pairs = (word.split(":") for word in words if not word.startswith("qid:"))
        return {int(index): float(value) for index, value in pairs}
