"""LIBSVM and SVMlight: a label, then `index:value` for each feature that isn't zero."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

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
        names=list(_names(indices).values()),
        batches=(dense for batch in chain([first], sparse) for dense in _with_zeros(batch, indices)),
        open_ended=True,
        has_schema=False,
        declared={"label": []},
        indices=indices,
    )


def _noting_indices(sparse: Batch, indices: set[int]) -> Batch:
    indices |= set().union(*sparse.cells) - {"label"}
    if outside := {index for index in indices if not 0 <= index <= MAX_COLUMNS}:
        line = next(line for line, row in zip(sparse.lines, sparse.cells, strict=True) if outside & row.keys())
        raise InputError(f"line {line:,} has a feature index outside 0 to {MAX_COLUMNS:,}")
    return sparse


def _with_zeros(sparse: Batch, indices: set[int]) -> Iterator[Batch]:
    """The zeros are written out, because a feature that is absent from an event is missing."""
    names = _names(indices)
    zeros = dict.fromkeys(names, 0)
    yield Batch([], {}, sparse.faults)
    step = BATCH_CELLS // len(zeros)
    for start in range(0, len(sparse.lines), step):
        columns = zip(*((zeros | row).values() for row in sparse.cells[start : start + step]), strict=True)
        yield Batch(sparse.lines[start : start + step], dict(zip(names.values(), columns, strict=True)), {})


def _names(indices: set[int]) -> dict[int | str, str]:
    """Each column's name, by its key in a row."""
    return {**{index: f"f{index}" for index in range(min(indices), max(indices) + 1)}, "label": "label"}


def _parse_row(line: str) -> dict[Any, Any] | None:
    if is_blank_or_comment(line):
        return None
    words = line.partition("#")[0].split()
    label = "" if ":" in words[0] else words.pop(0)
    try:
        row: dict[Any, Any] = _parse_pairs(words)
    except ValueError:
        raise InputError("it isn't a label followed by index:value pairs") from None
    row["label"] = label
    return row


def _parse_pairs(words: list[str]) -> Pairs:
    try:
        return _PAIRS.decode('{"' + ',"'.join(words).replace(":", '":') + "}")
    except msgspec.DecodeError:
        # Numbers that JSON doesn't allow, such as `.5` and `nan`, and the query ids of SVMlight.
        pairs = (word.split(":") for word in words if not word.startswith("qid:"))
        return {int(index): float(value) for index, value in pairs}
