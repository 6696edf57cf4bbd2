"""Client properties, whose values may refer to the environment and to mounted files."""

import os
import re
from pathlib import Path
from typing import Any

from streamlearn.config.document import read_text, shown_key
from streamlearn.errors import ConfigError, quoted

_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)\}")
_PROPERTY = re.compile(r"[A-Za-z0-9._-]+")
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)


def client_properties(section: Any, path: str) -> dict[str, str]:
    """Client properties as text, with references to the environment and to files expanded."""
    if not isinstance(section, dict):
        raise ConfigError(f"{path} must hold indented `key: value` lines")
    properties = {}
    for key, value in section.items():
        if not _PROPERTY.fullmatch(key):
            raise ConfigError(f"{path}: {shown_key(key)} is not a property's name: write `name: value`, with the space")
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | int | float) for item in items):
            raise ConfigError(f"{path}: {quoted(key)} needs a plain value, as in `bootstrap.servers: localhost:9092`")
        properties[key] = expanded(",".join(map(str, items)), f"{path}: {quoted(key)}")
    return properties


def expanded(text: str, place: str) -> str:
    """Raises ConfigError, which names the `place` and never the text."""

    def expand(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        if match[1].startswith("file:"):
            try:
                return read_text(Path(match[1].removeprefix("file:")), errors="strict").rstrip("\r\n")
            except ConfigError as error:
                raise ConfigError(f"{place} refers to {quoted(match[1], 300)}, which {error}") from None
        if not (variable := _VARIABLE.fullmatch(match[1])):
            raise ConfigError(f"{place} has a reference that is not ${{VAR}}, ${{VAR:-default}} or ${{file:PATH}}")
        value = os.environ.get(variable[1])
        if value is None and variable[2] is None:
            raise ConfigError(f"{place} refers to the environment variable {variable[1]}, which is not set")
        return value or variable[2] or ""

    return _REFERENCE.sub(expand, text)
