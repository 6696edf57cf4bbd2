"""Writes `config` in the chart's values.schema.json from the worker's settings: `make schema`.

Helm checks the keys, and the worker their values, which it also reads from text. The rest of the file is a source.
"""

import json
from pathlib import Path

from streamlearn.config.sections import settings

SCHEMA_PATH = Path(__file__).parent / "streamlearn" / "values.schema.json"

_PLAIN = ["string", "number", "boolean", "null"]
_SETTING = {"description": "Anything but a section.", "type": [*_PLAIN, "array"], "items": {"type": _PLAIN}}

# What the chart asks beyond the keys, by dotted name. "" is `config` itself.
_CONSTRAINTS = {
    "": {"type": "object", "required": ["kafka", "model", "metrics"]},
    "name": {"type": ["string", "null"], "pattern": "^([A-Za-z0-9][A-Za-z0-9._-]{0,199})?$"},
    "kafka": {
        "type": "object",
        "required": ["bootstrap.servers"],
        "properties": {"bootstrap.servers": {"type": "string", "minLength": 1}},
        "additionalProperties": {"type": ["string", "number", "boolean"]},
    },
    "schema_registry": {"type": ["object", "null"]},
    "model": {"type": "object", "required": ["task"]},
    "model.task": {"enum": ["binary", "multiclass", "regression"]},
    "checkpoint.interval": {"type": ["string", "number", "null"]},
    "checkpoint.keep": {"type": ["integer", "string", "null"], "minimum": 1, "maximum": 1000, "pattern": "[1-9]"},
    "metrics": {"type": "object", "required": ["host", "port"]},
    "metrics.host": {"type": "string", "minLength": 1},
    "metrics.port": {"type": "integer", "minimum": 1, "maximum": 65535},
}


def schema_json() -> str:
    config = {"description": "Written by `make schema`. The worker checks the values when it starts."} | _section("")
    for path, _ in settings():
        *sections, key = path.split(".")
        parent = config
        for depth, name in enumerate(sections, 1):
            parent = parent["properties"].setdefault(name, _section(".".join(sections[:depth])))
        parent["properties"][key] = _CONSTRAINTS.get(path, {"$ref": "#/definitions/setting"})
    schema = json.loads(SCHEMA_PATH.read_text())
    schema["definitions"]["setting"] = _SETTING
    schema["properties"]["config"] = config
    return json.dumps(schema, indent=2) + "\n"


def _section(path: str) -> dict:
    return {"type": ["object", "null"], "additionalProperties": False, **_CONSTRAINTS.get(path, {}), "properties": {}}


if __name__ == "__main__":
    SCHEMA_PATH.write_text(schema_json())
