"""Data files for tests, and what they read as."""

import json
import random
from typing import NamedTuple

from streamlearn.datafiles import EventFile, FileOptions, open_events


class Read(NamedTuple):
    file: EventFile
    keys: list[bytes]
    records: list[dict]

    @property
    def features(self):
        return [record["features"] for record in self.records]

    @property
    def labels(self):
        return [record.get("label") for record in self.records]

    @property
    def bad_lines(self):
        return [row.line for row in self.file.findings.first_bad_rows]


def written(folder, content, name="data"):
    """The name has no suffix, so only the content can tell the format."""
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_path(path, **options):
    with open_events(path, FileOptions(**options)) as file:
        chunks = [*file, *file.last_labels()]
    records = [json.loads(value) for chunk in chunks for value in chunk.values]
    return Read(file, [key for chunk in chunks for key in chunk.keys], records)


def read(folder, content, **options):
    return read_path(written(folder, content), **options)


def learnable_csv(task, rows, *, timed=False):
    """Numbers, a category and gaps, with a label that depends on them. `timed` adds `at` and `known`."""
    draw = random.Random(0)
    lines = ["x,y,colour," + "at,known," * timed + "label"]
    for row in range(rows):
        x, y, colour = draw.gauss(0, 1), draw.gauss(50, 10), draw.choice(["red", "green", "blue"])
        value = x + (y - 50) / 10 + (colour == "red")
        label = {
            "binary": "yes" if value > 0 else "no",
            "multiclass": "low" if value < -0.5 else "middle" if value < 1 else "high",
            "regression": f"{100 + 20 * value:.3f}",
        }[task]
        times = [str(1_700_000_000 + row // 2), str(1_700_000_000 + row // 2 + draw.randrange(20))] * timed
        lines.append(",".join([f"{x:.4f}", "NA" if row % 50 == 7 else f"{y:.2f}", colour, *times, label]))
    return "\n".join(lines) + "\n"
