"""A file's format, from its content."""

import re
from contextlib import ExitStack
from itertools import islice

from streamlearn.datafiles import arff, delimited, jsonl, libsvm
from streamlearn.datafiles.rows import FileOptions, Findings, Reader
from streamlearn.datafiles.source import Source
from streamlearn.datafiles.text import is_blank_or_comment, read_blocks
from streamlearn.errors import InputError

_JUDGED_LINES = 50
_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*(\{[^\n]*\}\s*,\s*\{|\{\s*\n)")


def open_reader(source: Source, options: FileOptions, findings: Findings, stack: ExitStack) -> Reader:
    """Raises InputError for a file of no known format, or whose start can't be understood."""
    if source.head.startswith(b"PAR1") and b"\x00" in source.head:
        from streamlearn.datafiles.parquet import open_parquet

        return open_parquet(source, stack)
    if _JSON_ARRAY.match(source.head):
        raise InputError("it is one JSON array, not JSON Lines: pipe `jq -c '.[]'` into `-`")
    blocks = read_blocks(source, findings)
    sample = next((block for block in blocks if not all(map(is_blank_or_comment, block.lines))), None)
    if sample is None:
        raise InputError("it is empty")
    lines = list(islice((line.strip() for line in sample.lines if not is_blank_or_comment(line)), _JUDGED_LINES))
    if lines[0].lower().startswith(("@relation", "@attribute")):
        return arff.open_arff(sample, blocks, findings)
    if lines[0].startswith(("{", "[{")) or 2 * sum(line.startswith("{") for line in lines) >= len(lines):
        return jsonl.open_jsonl(sample, blocks, findings)
    if 2 * sum(bool(libsvm.LINE.fullmatch(line)) for line in lines) >= len(lines):
        return libsvm.open_libsvm(sample, blocks, findings)
    return delimited.open_delimited(sample, blocks, options, findings)
