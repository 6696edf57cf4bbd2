"""LIBSVM and SVMlight: a label, then `index:value` for each feature that isn't zero."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

import msgspec

from streamlearn.datafiles.cells import CellReader
from streamlearn.datafiles.rows import (
    CHUNK_CELLS,
    MAX_COLUMNS,
    Findings,
    Reader,
    Roles,
    Rows,
    rows_from_columns,
)
from streamlearn.datafiles.text import Block, is_blank_or_comment
from streamlearn.errors import InputError

LINE = re.compile(r"([^\s:,;]++\s++)?((\d++|qid):[-+.\w]++\s*+)++(#.*)?", re.ASCII)
_PAIRS = msgspec.json.Decoder(dict[int, int | float])

Pairs = dict[int, int | float]


def open_libsvm(sample: Block, rest: Iterator[Block], findings: Findings) -> Reader:
    indices = _widened(range(1, 2), _parse_block(sample, Findings())[2])
    return Reader(
        format="LIBSVM",
        names=[*(f"f{index}" for index in indices), "label"],
        read=partial(_read, chain([sample], rest), findings, indices),
        open_ended=True,
    )


def _read(blocks: Iterator[Block], findings: Findings, indices: range, roles: Roles) -> Iterator[Rows]:
    label_reader = CellReader("label", roles, "point")
    for block in blocks:
        lines, labels, rows = _parse_block(block, findings)
        indices = _widened(indices, rows)
        step = CHUNK_CELLS // len(indices)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            # The zeros are written out, because a feature that is absent from an event is missing.
            zeros = dict.fromkeys(indices, 0)
            dense = zip(*((zeros | row).values() for row in rows[part]), strict=True)
            columns = {f"f{index}": column for index, column in zip(indices, dense, strict=True)}
            values = {**columns, "label": label_reader.read(labels[part], lines[part])}
            yield rows_from_columns(lines[part], values, roles)


def _widened(indices: range, rows: list[Pairs]) -> range:
    seen = set().union(indices, *rows)
    return range(min(seen), max(seen) + 1)


def _parse_block(block: Block, findings: Findings) -> tuple[list[int], list[str], list[Pairs]]:
    lines, labels, rows = [], [], []
    for number, line in enumerate(block.lines, block.first):
        if is_blank_or_comment(line):
            continue
        words = line.partition("#")[0].split()
        label = "" if not words or ":" in words[0] else words.pop(0)
        try:
            pairs = _parse_pairs(words)
        except ValueError:
            findings.reject(number, "it isn't a label followed by index:value pairs")
            continue
        if pairs and not 0 <= min(pairs) <= max(pairs) <= MAX_COLUMNS:
            raise InputError(f"line {number:,} has a feature index outside 0 to {MAX_COLUMNS:,}")
        lines.append(number)
        labels.append(label)
        rows.append(pairs)
    return lines, labels, rows


def _parse_pairs(words: list[str]) -> Pairs:
    try:
        return _PAIRS.decode('{"' + ',"'.join(words).replace(":", '":') + "}")
    except msgspec.DecodeError:
        # Numbers that JSON doesn't allow, such as `.5` and `nan`, and the query ids of SVMlight.
        pairs = (word.split(":") for word in words if not word.startswith("qid:"))
        return {int(index): float(value) for index, value in pairs}
