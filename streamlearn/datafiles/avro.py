"""Avro container files, through the optional fastavro, with the values that a topic of their records gives."""

import io
import json
from collections.abc import Iterator
from typing import IO, Any

from streamlearn.datafiles.records import table_of_records
from streamlearn.datafiles.table import Batch, Table
from streamlearn.errors import InputError, quoted
from streamlearn.values.python_values import plain

try:
    import fastavro

    from streamlearn.codecs.avro import avro_decoder
except ImportError:
    raise InputError("Avro needs fastavro: pip install 'streamlearn[avro]'") from None


def open_avro(file: IO[bytes]) -> Table:
    return table_of_records("Avro", _batches(file))


def _batches(file: IO[bytes]) -> Iterator[Batch]:
    first = 1
    try:
        blocks: Any = fastavro.block_reader(file)
        # With its count before it and a zero after it, a block is an array, which the topic's decoder can read.
        decoder = avro_decoder(json.dumps({"type": "array", "items": json.loads(blocks.metadata["avro.schema"])}), {})
        for block in (block for block in blocks if block.num_records):
            count = io.BytesIO()
            fastavro.schemaless_writer(count, "long", block.num_records)
            records = plain(decoder.read(count.getvalue() + block.bytes_.getvalue() + b"\0"))
            if not all(isinstance(record, dict) for record in records):
                raise ValueError("its values aren't records")
            yield Batch(range(first, first + len(records)), records, {})
            first += len(records)
    except Exception as error:  # fastavro and its decompressors raise many kinds.
        raise InputError(f"the Avro file can't be read from record {first:,} on: {quoted(str(error), 200)}") from None
