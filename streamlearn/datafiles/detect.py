"""A file's format, from its content."""

from itertools import chain, filterfalse, islice

from streamlearn.datafiles import arff, delimited, libsvm, records
from streamlearn.datafiles.rows import FileOptions, Findings
from streamlearn.datafiles.source import Source
from streamlearn.datafiles.splitting import find_separator
from streamlearn.datafiles.table import NoRows, Table
from streamlearn.datafiles.text import is_blank_or_comment, read_blocks

_JUDGED_LINES = 300


def open_table(source: Source, options: FileOptions, findings: Findings, earlier: Table | None) -> Table:
    """`earlier` is the first of several parts. Raises InputError for a file whose start can't be understood."""
    if source.head.startswith(b"PAR1") and b"\x00" in source.head:
        from streamlearn.datafiles.parquet import open_parquet

        return open_parquet(source.seekable_file())
    if source.head.startswith(b"Obj\x01"):
        from streamlearn.datafiles.avro import open_avro

        return open_avro(source.seekable_file())
    rest = read_blocks(source, findings)
    first = next((block for block in rest if not all(map(is_blank_or_comment, block.lines))), None)
    if first is None:
        raise NoRows("it is empty")
    blocks = chain([first], rest)
    written = list(islice(filterfalse(is_blank_or_comment, first.lines), _JUDGED_LINES))
    lines = [line.strip() for line in written]
    if lines[0].lower().startswith(("@relation", "@attribute")):
        return arff.open_arff(blocks)
    if lines[0].startswith(("{", "[{")) or 2 * sum(line.startswith("{") for line in lines) >= len(lines):
        return records.open_json_lines(blocks)
    if 2 * sum(bool(libsvm.LINE.fullmatch(line)) for line in lines) >= len(lines):
        return libsvm.open_libsvm(blocks, (earlier and earlier.indices) or {1})
    separator = (earlier and earlier.separator) or find_separator(written, findings)
    return delimited.open_delimited(blocks, separator, options, findings, earlier)
