"""Bytes to blocks of numbered lines, whatever the encoding and the line ends."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import chardet

from streamlearn.datafiles.rows import Findings
from streamlearn.datafiles.source import HEAD_BYTES, Source
from streamlearn.datafiles.table import Batch
from streamlearn.errors import InputError

MAX_LINE_CHARACTERS = 8 * 2**20
# A file's layout is judged from its first block, which takes in this many lines however long they are.
_SAMPLE_LINES = 100
# Other code pages aren't offered to the detector: it takes a few Windows-1252 letters for theirs.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Comments in the styles that turn up in data files, and the fence of a block copied from Markdown.
_COMMENT_STARTS = ("#", "//", "%", "```")


class Block(NamedTuple):
    """Whole lines, without their ends. `first` is the number of the first, from 1."""

    first: int
    lines: list[str]
    last: bool = False


def read_blocks(source: Source, findings: Findings) -> Iterator[Block]:
    """Raises InputError for binary data, for text in two encodings, and for a line past the limit."""
    detected = chardet.detect(source.head, max_bytes=HEAD_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None)
    encoding = detected["encoding"] or "utf-8"
    if encoding == "Windows-1252" and source.head.isascii():
        encoding = "utf-8"
    elif encoding == "Windows-1252":
        findings.note("The text isn't UTF-8, and was read as Windows-1252.")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    first, unfinished = 1, ""
    lines: list[str] = []
    for data, following in pairwise(chain(source, [b""])):
        try:
            text = decoder.decode(data, final=not following)
        except UnicodeDecodeError as error:
            line = first + len(lines) + error.object[: error.start].count(b"\n")
            raise InputError(
                f"line {line:,} isn't {encoding}: it is binary data, or text for `iconv` to convert"
            ) from None
        # Files that were joined end to end have a byte-order mark at each join.
        *whole, unfinished = (unfinished + text.replace("\ufeff", "")).split("\n")
        lines += whole
        if len(unfinished) > MAX_LINE_CHARACTERS:
            raise InputError(f"line {first + len(lines):,} is longer than {MAX_LINE_CHARACTERS:,} characters")
        if not following:
            yield Block(first, [*lines, unfinished] if unfinished.strip("\x1a") else lines, last=True)
        elif first > 1 or len(lines) >= _SAMPLE_LINES or sum(map(len, lines)) > 2 * MAX_LINE_CHARACTERS:
            yield Block(first, lines)
            first, lines = first + len(lines), []


def is_blank_or_comment(line: str) -> bool:
    text = line.strip()
    return not text or text.startswith(_COMMENT_STARTS)


def parse_lines(block: Block, parse: Callable[[str], Any]) -> Batch:
    """For a format with one row on a line. `parse` gives None to skip a line, and raises InputError to reject it."""
    numbers, rows, faults = [], [], {}
    for number, line in enumerate(block.lines, block.first):
        try:
            if (row := parse(line)) is not None:
                numbers.append(number)
                rows.append(row)
        except InputError as error:
            faults[number] = str(error)
    return Batch(numbers, rows, faults)
