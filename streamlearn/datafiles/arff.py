"""ARFF, the format of Weka and MOA, dense or sparse."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

from streamlearn.datafiles.table import BATCH_CELLS, Batch, Table, check_width, column_names
from streamlearn.datafiles.text import Block, parse_lines
from streamlearn.errors import InputError, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*+((?:\d++\s++)?(?:{_QUOTED})\s*+(?=,|$)|[^,]*+)")
_WEIGHT = re.compile(r",\s*\{[\d.eE+-]+\}$")
_ESCAPE = re.compile(r"\\(.)")

# A name, and the declared values if it is nominal.
_Attribute = tuple[str, list[str]]


def open_arff(blocks: Iterator[Block]) -> Table:
    attributes, data = _read_header(blocks)
    names = column_names([name for name, _ in attributes])
    declared = {name: values for name, (_, values) in zip(names, attributes, strict=True)}
    return Table(format="ARFF", names=names, batches=_batches(chain([data], blocks), declared), declared=declared)


def _batches(blocks: Iterator[Block], declared: dict[str, list[str]]) -> Iterator[Batch]:
    # A sparse row leaves out zeros, and the first value of a nominal attribute.
    parse = partial(_parse_row, [values[0] if values else "0" for values in declared.values()])
    step = BATCH_CELLS // len(declared)
    for block in blocks:
        for start in range(0, len(block.lines), step):
            lines, rows, faults = parse_lines(Block(block.first + start, block.lines[start : start + step]), parse)
            yield Batch(lines, dict(zip(declared, zip(*rows, strict=True), strict=False)), faults)


def _read_header(blocks: Iterator[Block]) -> tuple[list[_Attribute], Block]:
    attributes: list[_Attribute] = []
    for block in blocks:
        for index, line in enumerate(block.lines):
            text = line.strip()
            if attributes and text.lower().startswith("@data"):
                return attributes, Block(block.first + index + 1, block.lines[index + 1 :])
            if text.lower().startswith("@attribute"):
                attributes.append(_parse_attribute(text, block.first + index))
                check_width(len(attributes))
    raise InputError("it starts as an ARFF file, and has no @data line below its attributes")


def _parse_attribute(text: str, line: int) -> _Attribute:
    match = _ATTRIBUTE.fullmatch(text)
    if not match:
        raise InputError(f"line {line:,}: {quoted(text)} needs a name and a type")
    name, kind = _unquoted(match[1]), match[2]
    if kind.lower().startswith("relational"):
        raise InputError(f"line {line:,}: the attribute {quoted(name)} is relational, which isn't supported")
    if not kind.startswith("{"):
        return name, []
    return name, [_unquoted(cell) for cell in _CELL.findall(kind[1:].rsplit("}", 1)[0])]


def _parse_row(defaults: list[str], line: str) -> list[str] | None:
    text = line.strip()
    if not text or text.startswith(("%", "```")):
        return None
    if text.endswith("}"):
        text = _WEIGHT.sub("", text)
    return _sparse_row(text, defaults) if text[:1] == "{" else _dense_row(text, len(defaults))


def _dense_row(text: str, width: int) -> list[str]:
    if "'" in text or '"' in text:
        cells = [_unquoted(cell) for cell in _CELL.findall(text)]
    else:
        cells = text.split("," if "," in text else None)
    # MOA ends every row with a comma.
    if len(cells) == width + 1 and not cells[-1]:
        cells.pop()
    if len(cells) != width:
        raise InputError(f"it has {len(cells):,} cells, not {width:,}")
    return cells


def _sparse_row(text: str, defaults: list[str]) -> list[str]:
    if not text.endswith("}"):
        raise InputError("a brace isn't closed")
    cells = defaults.copy()
    for pair in filter(None, _CELL.findall(text[1:-1])):
        try:
            index, value = pair.split(None, 1)
            cells[int(index) if index.isdigit() else len(cells)] = _unquoted(value)
        except (ValueError, IndexError):
            raise InputError(f"{quoted(pair)} isn't an attribute's index and a value") from None
    return cells


def _unquoted(cell: str) -> str:
    text = cell.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return _ESCAPE.sub(r"\1", text[1:-1])
    return text
