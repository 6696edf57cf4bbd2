"""The grammar of numbers. A program writes a plain one, and any other spelling is read by making it plain."""

import math
import re
from typing import Literal, NamedTuple

DecimalMark = Literal["point", "comma"]

# From here on, a float can't tell every integer from the next.
EXACT_BELOW = 2**53
# A string of so many digits is an id, as the number of a card, a telephone or an account is.
ID_DIGITS = 9
LONG_ID = re.compile(rf"[+-]?[0-9]{{{ID_DIGITS},}}")
PLAIN = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")

_MAX_CHARACTERS = 256
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TO_ASCII = _FULL_WIDTH | str.maketrans("−’￥\xa0\u202f\u2009\u3000", "-'¥    ")
_SPELLED = re.compile(
    r"(?P<bracket>\()?(?P<sign>[+-]?)(?:(?P<before>[$€£¥₹]) ?(?P<minus>-?))?"
    r"(?P<digits>[0-9.,' ]*[0-9.])(?P<exponent>[eE][+-]?[0-9]+)?"
    r"(?(before)|(?: ?(?P<after>[$€£¥₹%])|(?: |(?=°))(?P<unit>(?:[^\W\d_]|°)[^\s,;)]{0,9}))?)"
    r"(?(bracket)\)|(?P<last>-?))"
)
_WITH_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?|\.\d+")
_WITH_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?|,\d+")


class SpelledNumber(NamedTuple):
    """A number as people write it, as in `1,234.50`, `(12)`, `12-`, `$5` and `12 kg`."""

    plain: str
    # A currency's sign or a per cent sign, and any other unit. Each is empty if there is none.
    symbol: str
    unit: str
    # Whether it is as likely an id, such as a telephone number in groups of three.
    is_long: bool


def plain_number(text: str) -> int | float | None:
    """The finite number that a program wrote, or None. A whole one keeps every digit."""
    if not PLAIN.fullmatch(text):
        return None
    if text.lstrip("+-").isdigit() and len(text) <= _MAX_CHARACTERS:
        return int(text)
    return number if math.isfinite(number := float(text)) else None


def says_more_than_its_number(text: str) -> bool:
    """Whether text is a plain number that loses some of it. As codes, 007 isn't 7 and 1.10 isn't 1.1, but 7.0 is 7."""
    if not PLAIN.fullmatch(text):
        return False
    return not (abs(number := float(text)) < EXACT_BELOW and repr(number) in (text, f"{text}.0"))


def spellings_of(text: str) -> dict[DecimalMark, SpelledNumber]:
    """The number that a text spells under each decimal mark that fits it. Empty if it is no number."""
    text = (text if text.isascii() else text.translate(_TO_ASCII)).strip()
    if len(text) > _MAX_CHARACTERS or not (found := _SPELLED.fullmatch(text)):
        return {}
    bracket, sign, before, minus, digits, exponent, after, unit, last = found.groups("")
    symbol, sign = before or after, "-" if bracket or "-" in (sign, minus, last) else ""
    is_long = not (symbol or exponent) and bool(LONG_ID.fullmatch(digits.replace(" ", "")))
    ungrouped = sign + digits.replace(" ", "").replace("'", "") + exponent
    spellings: dict[DecimalMark, SpelledNumber] = {}
    if _WITH_POINT.fullmatch(digits):
        spellings["point"] = SpelledNumber(ungrouped.replace(",", ""), symbol, unit, is_long)
    if _WITH_COMMA.fullmatch(digits):
        spellings["comma"] = SpelledNumber(ungrouped.replace(".", "").replace(",", "."), symbol, unit, is_long)
    return spellings


def lone_number(text: str) -> SpelledNumber | None:
    """The number that a text spells where no other value shows the decimal mark, which is then the point.

    A decimal comma needs a thousands point or a symbol, since `12,5` may be a list. `1.234 €` and `1,234%` are none,
    because both marks are usual there.
    """
    spellings = spellings_of(text)
    point, comma = spellings.get("point"), spellings.get("comma")
    if point is None:
        return comma if comma and "," in text and (comma.symbol or "." in text) else None
    if comma and comma != point and point.symbol:
        has_symbol_last = text.rstrip().endswith(point.symbol)
        return None if point.symbol == "€" or (has_symbol_last and "," in text) else point
    return point
