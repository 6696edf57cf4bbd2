"""Bytes to blocks of numbered lines, whatever the encoding and the line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import chardet

from streamlearn.datafiles.rows import Findings
from streamlearn.datafiles.source import Source
from streamlearn.errors import InputError

MAX_LINE_CHARACTERS = 8 * 2**20
_BLOCK_BYTES = 2**18
# The first block is what a file's layout is judged from, so it takes in a few lines however long they are.
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 2 * MAX_LINE_CHARACTERS

# Code pages aren't offered to the detector: it takes a few Windows-1252 letters for those of another.
_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# Comments in the styles that turn up in data files, and the fence of a block copied from Markdown.
_COMMENT_STARTS = ("#", "//", "%", "```")

T = TypeVar("T")


class Block(NamedTuple):
    """Whole lines, without their ends. `first` is the number of the first, from 1."""

    first: int
    lines: list[str]
    last: bool


def is_blank_or_comment(line: str) -> bool:
    text = line.strip(" \t\x00\x1a\xa0")
    return not text or text.startswith(_COMMENT_STARTS)


def parse_lines(block: Block, parse: Callable[[str], T | None], findings: Findings) -> tuple[list[int], list[T]]:
    """Return the rows' line numbers and the rows. `parse` gives None to skip a line, and raises to reject it."""
    numbers, rows = [], []
    for number, line in enumerate(block.lines, block.first):
        try:
            if (row := parse(line)) is not None:
                numbers.append(number)
                rows.append(row)
        except InputError as error:
            findings.reject(number, str(error))
    return numbers, rows


def read_blocks(source: Source, findings: Findings) -> Iterator[Block]:
    """Yield at least one block. Raises InputError for binary data and for a line past the limit."""
    first, size = 1, 0
    lines: list[str] = []
    unfinished = ""
    for text in _read_text(source, findings):
        if lines and (first > 1 or len(lines) >= _SAMPLE_LINES or size >= _SAMPLE_CHARACTERS) and "\n" in text:
            yield Block(first, lines, last=False)
            first, lines = first + len(lines), []
        size += len(text)
        *whole, unfinished = (unfinished + text).split("\n")
        lines += whole
        if len(unfinished) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"line {first + len(lines):,} is longer than {MAX_LINE_CHARACTERS:,} characters: "
                "each row needs a line of its own"
            )
    yield Block(first, [*lines, unfinished] if unfinished.strip("\x1a") else lines, last=True)


def _read_text(source: Source, findings: Findings) -> Iterator[str]:
    # The detector sees only the start, because one broken character would rule the right encoding out.
    detected = chardet.detect(source.head[:128], include_encodings=_ENCODINGS, no_match_encoding=None)
    encoding = detected["encoding"] or "utf-8"
    start = source.head.decode(encoding, "replace")
    # Windows-1252 that is padded with NULs can pass for UTF-16 without a mark, but then has no digits or separators.
    if encoding.endswith(("-le", "-be")) and len(re.findall("[\t-~]", start)) < len(start.replace("\x00", "")) / 3:
        encoding, start = "utf-8", source.head.decode("latin-1")
    if len(_CONTROL.findall(start.replace("\x00", ""))) > len(start) / 50 + 1:
        raise InputError("it is binary data, not CSV, TSV, JSON Lines, LIBSVM, ARFF or Parquet")
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    more = True
    while more:
        data = source.read(_BLOCK_BYTES)
        more = bool(data)
        text = decoder.decode(data, final=not more)
        if not text.isascii():
            # Files that were joined end to end have a byte-order mark at each join.
            text = text.replace("\ufeff", "")
            if _ESCAPED_BYTE.search(text):
                findings.note("Bytes that aren't UTF-8 were read as Windows-1252.")
                text = text.translate(_WINDOWS_1252)
        yield text
