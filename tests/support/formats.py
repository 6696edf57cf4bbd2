"""One small table in every format of data file."""

import io

import fastavro
import pyarrow.parquet


def parquet_bytes(**columns):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), out)
    return out.getvalue()


def avro_bytes(fields, records, **options):
    schema = {
        "type": "record",
        "name": "Row",
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }
    out = io.BytesIO()
    fastavro.writer(out, schema, records, **options)
    return out.getvalue()


ONE_TABLE = {
    "CSV": "f1,f2,label\n0.5,0,1\n0,-2,-1\n",
    "JSON Lines": '{"f1": 0.5, "f2": 0, "label": 1}\n{"label": -1, "f2": -2, "f1": 0}\n',
    "JSON Lines of events": (
        '{"features": {"f1": 0.5, "f2": 0}, "label": 1}\n{"features": {"f1": 0, "f2": -2}, "label": -1}\n'
    ),
    "LIBSVM": "# two rows\n+1 1:.5\n-1 qid:3 2:-2 # the second\n",
    "ARFF": (
        "% two rows\n@RELATION r\n@attribute f1 numeric\n@attribute 'f2' real\n@attribute label {1,-1}\n"
        "@data\n0.5,0,1,\n{1 -2, 2 -1},{0.5}\n"
    ),
    "Parquet": parquet_bytes(f1=[0.5, 0], f2=[0, -2], label=[1, -1], __index_level_0__=[7, 8]),
    "Avro": avro_bytes(
        {"f1": "double", "f2": "long", "label": "int"},
        [{"f1": 0.5, "f2": 0, "label": 1}, {"f1": 0, "f2": -2, "label": -1}],
    ),
}
EVENTS = [
    {"id": "0", "features": {"f1": 0.5, "f2": 0}, "label": 1},
    {"id": "1", "features": {"f1": 0, "f2": -2}, "label": -1},
]
