"""A YAML file to plain text values."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from streamlearn.errors import ConfigError, quoted

MAX_FILE_BYTES = 2**20
_MAX_NODES = 50_000
_MAX_DEPTH = 16

_SECRET = r"password|secret|passphrase|key\.pem\b|\.config\b|token\b(?!\.)|user\.info\b"
SECRET_KEY = re.compile(_SECRET, re.IGNORECASE)
# YAML joins `sasl.password=abc` to the value above it, or takes it for a key. Both are shown in errors and logs.
_STRAY_SECRET = re.compile(
    rf"(?:^|\s)(?:(?:sasl|ssl|basic|bearer)\.\S*?(?:{_SECRET})[\s:=]|\w*(?:{_SECRET})\s*[:=])", re.IGNORECASE
)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
# Text copied from a web page has no-break spaces, which YAML takes for letters. Those inside a value stay.
_PASTED_SPACES = re.compile(r"^[ \xa0]*+(?:[\w.]*+[:-][ \xa0]*+)?", re.MULTILINE)
# By what YAML's own message says.
_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "'`'": "remove the ``` lines around the text",
    "alias": "put a value that starts with * in quotes",
    "alphabetic or numeric": "put a value that starts with * or & in quotes",
    "cannot start any token": "put a value that starts with a sign such as @ or % in quotes",
    "got '{'": "inside [ ] or { }, put ${VAR} in quotes",
    "mapping values are not allowed": "check its indentation, and that the line above has a space after its colon",
    "could not find expected ':'": "the line above it needs a colon and a space after its key",
    "another document": "a file holds one configuration, so remove the ---",
}

Document = dict[str, Any]


def read_document(path: Path) -> Document:
    """Parse YAML, leaving every scalar as the text that was written. Raises ConfigError.

    YAML's own guesses would make `no` false, `3e-5` a string and `0123` the number 83.
    """
    text = _PASTED_SPACES.sub(lambda match: match[0].replace("\xa0", " "), read_text(path))
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # Only the place is given: YAML's own message quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = next((f": {advice}" for sign, advice in _HINTS.items() if sign in str(error.problem)), "")
        raise ConfigError(f"line {line} is not valid YAML{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError("this is not a YAML file") from None
    document = _plain(root, 0, [_MAX_NODES]) if root else None
    if not isinstance(document, dict | None):
        raise ConfigError("expected `key: value` lines, such as `name: fraud`")
    return document or {}


def read_text(path: Path, errors: str = "replace") -> str:
    """Raises ConfigError, which never shows the content. `errors` is that of `bytes.decode`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"can't be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"is larger than {MAX_FILE_BYTES:,} bytes")
    # UTF-8 is never left to a guess, and the detector would add 35 MiB to a worker for good.
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    import chardet

    encoding = chardet.detect(data, include_encodings=("utf-16", "cp1252"))["encoding"]
    try:
        return data.decode(encoding or "cp1252", errors)
    except UnicodeDecodeError:
        raise ConfigError("is not text in UTF-8, UTF-16 or Windows-1252") from None


def shown_key(key: str) -> str:
    """A key for a message. In `password:abc` or `password=abc`, YAML takes the secret for a part of the key."""
    return quoted(re.sub(r"(?s)([:=]).+", r"\1…", key))


class Quoted(str):
    """A scalar that was written in quotes, and so is meant as text."""


def _plain(node: yaml.Node, depth: int, budget: list[int], is_secret: bool = False) -> Any:
    budget[0] -= 1
    if depth > _MAX_DEPTH or budget[0] < 0:
        raise ConfigError(f"has more than {_MAX_NODES:,} values, or is nested more than {_MAX_DEPTH} deep")
    if isinstance(node, yaml.ScalarNode):
        if not is_secret and node.style not in ("'", '"') and _STRAY_SECRET.search(node.value):
            raise ConfigError(
                f"a secret is out of place at or after line {node.start_mark.line + 1}: "
                "write `name: value`, with the space, and indent it like the keys beside it"
            )
        return Quoted(node.value) if node.style else None if node.value in _NULLS else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, depth + 1, budget) for item in node.value]
    mapping: Document = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
            raise ConfigError(f"line {key.start_mark.line + 1} repeats a key, or has one that is not a name")
        _plain(key, depth, budget)
        mapping[key.value] = _plain(value, depth + 1, budget, is_secret=bool(SECRET_KEY.search(key.value)))
    return mapping
