"""ARFF, the format of Weka and MOA, dense or sparse."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

from streamlearn.datafiles.cells import CellReader, is_missing, is_number
from streamlearn.datafiles.header import column_names
from streamlearn.datafiles.rows import CHUNK_CELLS, Findings, Reader, Roles, Rows, check_width, rows_from_columns
from streamlearn.datafiles.text import Block, parse_lines
from streamlearn.errors import InputError, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*+((?:\d++\s++)?(?:{_QUOTED})\s*+(?=,|$)|[^,]*+)")
_WEIGHT = re.compile(r",\s*\{[\d.eE+-]+\}$")
_ESCAPE = re.compile(r"\\(.)")

# A name, and the declared values if it is nominal.
_Attribute = tuple[str, list[str]]


def open_arff(sample: Block, rest: Iterator[Block], findings: Findings) -> Reader:
    attributes, data = _read_header(chain([sample], rest))
    names = column_names([name for name, _ in attributes], len(attributes))
    # A sparse row leaves out zeros, and the first value of a nominal attribute.
    defaults = [values[0] if values else "0" for _, values in attributes]
    nominal = {name: values for name, (_, values) in zip(names, attributes, strict=True) if values}

    def read(roles: Roles) -> Iterator[Rows]:
        readers = [CellReader(name, roles, "point", words=_like_gaps(nominal.get(name, []))) for name in names]
        step = CHUNK_CELLS // len(names)
        for block in chain([data], rest):
            for start in range(0, len(block.lines), step):
                part = Block(block.first + start, block.lines[start : start + step], last=False)
                lines, rows = parse_lines(part, partial(_parse_row, defaults), findings)
                if rows:
                    columns = zip(names, readers, zip(*rows, strict=True), strict=True)
                    values = {name: reader.read(cells, lines) for name, reader, cells in columns}
                    yield rows_from_columns(lines, values, roles)

    coded = frozenset(name for name, values in nominal.items() if _are_codes(values))
    return Reader(format="ARFF", names=names, read=read, nominal=frozenset(nominal), coded=coded)


def _are_codes(values: list[str]) -> bool:
    """Words are categories without being declared so, and a 0/1 column is an indicator already."""
    return any(map(is_number, values)) and not set(values) <= {"0", "1"}


def _like_gaps(values: list[str]) -> list[str]:
    """A declared value such as NA is a category, since ARFF has `?` for a missing one."""
    return [value for value in values if is_missing(value) and value not in ("", "?")]


def _read_header(blocks: Iterator[Block]) -> tuple[list[_Attribute], Block]:
    attributes: list[_Attribute] = []
    for block in blocks:
        for index, line in enumerate(block.lines):
            text = line.strip()
            if text.lower().startswith("@data"):
                return attributes, Block(block.first + index + 1, block.lines[index + 1 :], block.last)
            if text.lower().startswith("@attribute"):
                attributes.append(_parse_attribute(text, block.first + index))
                check_width(len(attributes))
    raise InputError("it starts as an ARFF file, and has no @data line")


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
