"""The table of the kinds of value that a string can hold. Any other string is a category.

To add a kind, add an entry to KINDS. A model stores the names of its kinds, so one that has learned such strings as
categories goes on reading them so. For the same reason, a released entry must go on reading what it did.
"""

import ipaddress
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from streamlearn.values.durations import DURATION, duration_s
from streamlearn.values.numbers import LONG_ID, PLAIN, lone_number
from streamlearn.values.times import TIME_START, SpelledTime, are_digits_of_a_time, spelled_time

# What a field is to the model. To `auto` it holds a single "value", or an "item" of a list, and to other learners
# it is a "column". The settings can make it a "code" or "text" instead. Besides, its name may be that of a "time".
Role = Literal["value", "item", "column", "code", "text", "time"]
_UNDECLARED: tuple[Role, ...] = ("value", "item", "column")

BOOLEANS = {spell(str(value)): value for value in (False, True) for spell in (str, str.lower, str.upper)}
# "none" and "-" aren't here, since both are common names of a category.
_SPREADSHEET_ERROR = r"#(?:n/a|div/0!|value!|ref!|num!|name\?|null!)"
GAP = r"(?=[-+?<\\nNiI])(?:\?|NaT|null|NULL|<NA>|\\N|(?i:[+-]?(?:nan|inf|infinity)))"
# These may be codes, as NA is for Namibia.
LIKELY_GAP = rf"(?=[<#nN])(?:NA|na|(?i:n/a|<na>|null|{_SPREADSHEET_ERROR}))"
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
ADDRESS = rf"{IPV4}|(?:[0-9a-fA-F]{{0,4}}+:){{2,7}}[0-9a-fA-F.]{{0,15}}"
_DEGREES = r"[+-]?(?:1[0-7][0-9]|[1-9]?[0-9])\.[0-9]{1,20}"
_POINT = (
    rf"(?=[pPsS])(?i:(?:srid=\d+;)?point ?z?m? ?)\( ?{PLAIN.pattern}(?: +{PLAIN.pattern}){{1,3}} ?\)"
    rf"|\(?{_DEGREES}, ?{_DEGREES}\)?"
)
# With a currency, a per cent sign or both marks.
_AMOUNT = (
    r"(?=[-+\d\s.,]*+[$€£¥%]|[-+\d\s]*+(?:,[\d,]++\.|\.[\d.]++,))"
    r" *+[+-]?(?:[$€£¥]\s?-?)?[0-9](?:[0-9\s.,]{0,40}[0-9])?(?:\s?[$€£¥%])? *+"
)
_NUMBER = (
    rf"(?!{LONG_ID.pattern}\0)[-+(−－＋（$€£¥￥₹\s]{{0,9}}+[\d.,'’．，\s]{{1,40}}+(?:[eE][-+−]?\d+)?"
    r"(?:(?:(?<=\s)|[\s%％°$€£¥￥₹])[^\0]{0,12}|[-)－）]\s*+)?"
)
# An accent that was typed after its letter.
_LOOSE_ACCENT = r"[^\0\u0300-\u036f\u3099\u309a]*+[^\0]++"


class Value(NamedTuple):
    """What the model gets in place of a string. With nothing in it, the value is missing."""

    number: float = math.nan
    # It is a category where there is no number and no time. Text gives its words beside a number too.
    category: str | None = None
    time: SpelledTime | None = None
    # Numbers and categories for fields of their own, which are named as if they were nested in this one.
    parts: tuple[tuple[str, float | str], ...] = ()

    def replaces(self, word: str) -> bool:
        """Whether its number and category differ from what a table has for the word."""
        return self.category != word or self.number == self.number


class Kind(NamedTuple):
    # A regular expression for the whole string, which never matches a NUL. It only picks what is worth reading.
    pattern: str
    # Gives None for a string that isn't of this kind after all.
    read: Callable[[str], Value | None]
    # The fields that may hold it.
    roles: tuple[Role, ...] = _UNDECLARED
    # If given, each such string that is ASCII has one of these. A column with none is spared the search.
    signs: str | None = None


def composed(text: str) -> str:
    """Text with its accents in one form, however they were typed."""
    return unicodedata.normalize("NFC", text)


def _number(text: str) -> Value | None:
    """The unit is kept, so that `500 g` and `500 kg` stay apart. So are the words, which may be a title."""
    if PLAIN.fullmatch(text) or (number := lone_number(text)) is None or number.is_long:
        return None
    if number.unit:
        return Value(float(number.plain), text, parts=(("unit", number.unit),))
    return Value(float(number.plain))


def _epoch(text: str) -> Value | None:
    return Value(float(text)) if are_digits_of_a_time(text) else None


def _duration(text: str) -> Value:
    """`1:12:05` is a time of day as well."""
    time = spelled_time(text) if ":" in text else None
    return Value(duration_s(text), time and text, time)


def _address(text: str) -> Value | None:
    """An address stays a category. Its networks are the first 24 and 16 bits, or in IPv6 the first 48 and 32."""
    if ":" not in text:
        network = text.rpartition(".")[0]
        return Value(category=text, parts=(("network", network), ("wide_network", network.rpartition(".")[0])))
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        return None
    if address.ipv4_mapped:
        return _address(str(address.ipv4_mapped))
    digits = address.packed.hex()
    return Value(category=digits, parts=(("network", digits[:12]), ("wide_network", digits[:8])))


def _point(text: str) -> Value:
    """Well-known text has the longitude first, and a bare pair the latitude."""
    first, second, *_ = map(float, PLAIN.findall(text.rpartition("(")[2]))
    latitude, longitude = (first, second) if "," in text else (second, first)
    return Value(parts=(("latitude", latitude), ("longitude", longitude)))


def _time(text: str) -> Value | None:
    return Value(math.nan, text, time) if (time := spelled_time(text)) else None


def _iso_date(text: str) -> Value | None:
    """Where a date is a category, each moment gets one spelling."""
    try:
        return Value(category=datetime.fromisoformat(text).isoformat())
    except ValueError:
        return None


# The first kind that reads a string has it.
KINDS = {
    "gap": Kind(GAP, lambda _: Value(), (*_UNDECLARED, "code", "text")),
    "likely gap": Kind(LIKELY_GAP, lambda _: Value()),
    "boolean": Kind("|".join(BOOLEANS), lambda text: Value(BOOLEANS[text]), (*_UNDECLARED, "code", "text")),
    "epoch": Kind(LONG_ID.pattern, _epoch, ("time",)),
    "address": Kind(ADDRESS, _address, (*_UNDECLARED, "code"), signs=".:"),
    "point": Kind(_POINT, _point, signs="(,"),
    "duration": Kind(DURATION, _duration),
    "time": Kind(rf"{TIME_START}[^\0]*+", _time, ("value",)),
    "ISO date": Kind(r"\d{4}-\d\d-\d\d(?:[T ]\d[^\0]*+)?", _iso_date, ("column", "code"), signs="-"),
    "amount": Kind(_AMOUNT, _number, (*_UNDECLARED, "text"), signs="$%,"),
    "number": Kind(_NUMBER, _number, signs=",'($%- "),
    "accents": Kind(_LOOSE_ACCENT, lambda text: Value(category=composed(text)), (*_UNDECLARED, "code"), signs=""),
}
_SIGNS = set("".join(kind.signs or "" for kind in KINDS.values()))


class KindReader:
    """Reads strings by those of the named kinds that a field of these roles may hold."""

    def __init__(self, names: Collection[str], roles: Collection[Role]) -> None:
        kinds = [kind for name, kind in KINDS.items() if name in names and not set(roles).isdisjoint(kind.roles)]
        self._finders = [(re.compile(rf"\0({kind.pattern})(?=\0)"), kind) for kind in kinds]
        self._first_kind = re.compile("\0(?:" + "|".join(f"({kind.pattern})\0" for kind in kinds) + "|(?!))").fullmatch

    def may_read(self, text: str) -> bool:
        return bool(self._first_kind(f"\0{text}\0"))

    def read_one(self, text: str) -> Value | None:
        """What `read` gives for one text."""
        framed = f"\0{text}\0"
        if first := self._first_kind(framed):
            for finder, kind in self._finders[(first.lastindex or 1) - 1 :]:
                if finder.match(framed) and (value := kind.read(text)):
                    return value
        return None

    def read(self, texts: Iterable[str | None]) -> dict[str, Value]:
        """The value of each text that is of some kind. All are searched at once, so the others cost no Python."""
        joined = "\0".join(["", *filter(None, set(texts)), ""])
        signs = set(filter(joined.__contains__, _SIGNS)) if joined.isascii() else None
        values: dict[str, Value] = {}
        for finder, kind in self._finders:
            if kind.signs is None or signs is None or not signs.isdisjoint(kind.signs):
                for text in finder.findall(joined):
                    if text not in values and (value := kind.read(text)):
                        values[text] = value
        return values
