"""The secrets among client properties, and keeping them out of text."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

from streamlearn.config.document import SECRET_KEY

_URL_LOGIN = re.compile(r"(?<=://)(?:(?!,\s*\w+://).)*@")
# What a server may repeat of a request: its Authorization header, and a token that the client was issued.
_CREDENTIALS = r"(?:(?<=Basic )|(?<=Bearer ))(?!realm)[\w+/=.~%\\-]{8,}|eyJ[\w-]{8,}\.[\w.-]+"
# A shorter secret is replaced only as a whole word: `a` would otherwise blot out, and so betray, every a.
_DISTINCT_LENGTH = 8


def without_login(urls: str) -> str:
    """A URL, or a list of them with commas, without `user:password@`."""
    return _URL_LOGIN.sub("", urls)


def login_in(urls: str) -> str | None:
    """The first `user:password`, with its percent escapes undone."""
    return unquote(found[0][:-1]) if (found := _URL_LOGIN.search(urls)) else None


class Redactor:
    def __init__(self, properties: Mapping[str, str]) -> None:
        found = {secret for key in properties for secret in _secrets_in(key, properties) if secret.strip()}
        patterns = map(_pattern_of, sorted(found, key=len, reverse=True))
        self._pattern = re.compile("|".join([_CREDENTIALS, *patterns]))

    def __call__(self, text: str) -> str:
        return self._pattern.sub("[redacted]", text)


def _pattern_of(secret: str) -> str:
    """Matches it however its signs are escaped, and also where the text's end cuts it short."""
    letters = list(map(_spellings_of, secret))
    head, tail = "".join(letters[:_DISTINCT_LENGTH]), "".join(letters[_DISTINCT_LENGTH:])
    return rf"{head}(?:{tail}|\S*$)" if len(secret) >= _DISTINCT_LENGTH else rf"(?<![^\W_]){head}(?![^\W_])"


def _spellings_of(letter: str) -> str:
    """As itself, and as URLs, forms, JSON, Python and HTML write it."""
    if letter.isascii() and letter.isalnum():
        return letter
    in_url = "".join(f"%{byte:02x}" for byte in letter.encode(errors="replace"))
    escapes = {in_url, json.dumps(letter)[1:-1], repr(letter)[1:-1], f"\\u{ord(letter):04x}", letter.replace(" ", "+")}
    spellings = map(re.escape, sorted({letter, *escapes}, key=len, reverse=True))
    return rf"(?i:&#?\w+;|{'|'.join(spellings)}|\\{re.escape(letter)})"


def _secrets_in(key: str, properties: Mapping[str, str]) -> Iterator[str]:
    """Each secret whole, and the parts and encodings in which a client may repeat it."""
    value = properties[key]
    logins = [login[:-1] for login in _URL_LOGIN.findall(value)]
    logins += [*map(unquote, logins), *([value] if key.endswith("user.info") else [])]
    if key.endswith("client.secret"):
        client = properties.get(key.removesuffix("secret") + "id", "")
        logins += [f"{client}:{value}", f"{client}:{quote(value, safe='', errors='replace')}"]
    for login in logins:
        yield from (login, login.partition(":")[2], base64.b64encode(login.encode(errors="replace")).decode())
    if SECRET_KEY.search(key):
        yield from (value, value.strip())
    if key.endswith((".config", "key.pem")):
        parts = re.split(r"""[\s="';]+""", value) if key.endswith(".config") else value.splitlines()
        yield from (part for part in parts if len(part) >= _DISTINCT_LENGTH)
