"""Free text to the hashes of its words, in any script.

Scripts are told by fixed ranges of code points, so that no stored model depends on a version of Unicode's tables.
"""

import codecs
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.hashing import combine
from streamlearn.compiled.packing import Packed
from streamlearn.features.cells import SHAPE, WORD, term

# A value's later words are left out.
MAX_WORDS = 256
# A word's payload is its hash above that of its stem, which is its first letters. A short word's stem is 0.
STEM_BITS, STEM_LETTERS = 18, 4

# Thai to Myanmar, Khmer, kana and Han. They have no spaces, so each character counts as a word.
_UNSPACED = ((0x0E00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
_HALF_WIDTH_KANA = (0xFF66, 0xFF9F)
# Currency signs, other symbols and emoji, which count as words too.
_EMOJI = (0x1F000, 0x1FAFF)
_SYMBOLS = ((0xA2, 0xA5), (0x20A0, 0x2BFF), _EMOJI)
_PUNCTUATION = (
    *((0x80, 0xBF), (0xD7, 0xD7), (0x589, 0x58A), (0x5BE, 0x5BE), (0x60C, 0x61F), (0x6D4, 0x6D4), (0x964, 0x965)),
    *((0x1360, 0x1368), (0x2000, 0x200B), (0x200E, 0x206F), (0x3000, 0x303F), (0x30FB, 0x30FB), (0xFE00, 0xFE0F)),
)
_GAP, _LETTER, _DIGIT, _ALONE = range(4)

# What makes a string text, besides a category: a separator, a script without spaces, an emoji, or being a path or an
# address. One slash, as in N/A, isn't enough.
_SIGNS_OF_TEXT = "".join(f"{chr(low)}-{chr(high)}" for low, high in (*_UNSPACED, _HALF_WIDTH_KANA, _EMOJI))
_ASCII_SIGNS = " \t\n\r\f\v\x1c\x1d\x1e\x1f|,;@\\/"
LOOKS_LIKE_TEXT = re.compile(rf"[\s|,;@\\{_SIGNS_OF_TEXT}]|/(?:(?<![^:\0]/)|[^/\0]*/)|\.[a-z]{{2,6}}/")


def _classes() -> NDArray[np.uint8]:
    classes = np.full(0x40001, _LETTER, np.uint8)
    for kind, ranges in ((_ALONE, _UNSPACED + _SYMBOLS), (_GAP, _PUNCTUATION)):
        for low, high in ranges:
            classes[low : high + 1] = kind
    classes[0xA2:0xA6] = _ALONE
    for code, sign in enumerate(map(chr, range(128))):
        classes[code] = _DIGIT if sign.isdigit() else _LETTER if sign.isalpha() else _ALONE if sign in "$!?%" else _GAP
    return classes


CLASSES = _classes()


def has_text(words: Iterable[str]) -> bool:
    """Whether any looks like text. Looking for a few characters first is much quicker than the pattern."""
    joined = "\0".join(["", *words])
    may_have = not joined.isascii() or any(map(joined.__contains__, _ASCII_SIGNS))
    return may_have and bool(LOOKS_LIKE_TEXT.search(joined))


def folded(text: str) -> bytes:
    """The text as `add_words` takes it. Letter case doesn't count."""
    text = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
    return codecs.utf_32_le_encode(text, "surrogatepass")[0]


@inlined
def add_words(text: Packed, classes: NDArray[np.uint8], values: Integers, end: int) -> int:
    """Write the cells of a text's words from `end` on, at most one for each character. Returns the new end."""
    at, stop, words = 0, len(text) // 4, 0
    while at < stop and words < MAX_WORDS:
        kind, start = classes[min(_code(text, at), len(classes) - 1)], at
        at += 1
        if kind == _GAP:
            continue
        while kind != _ALONE and at < stop and _GAP < classes[min(_code(text, at), len(classes) - 1)] < _ALONE:
            at += 1
        end, words = _add_word(text[4 * start : 4 * at], values, end), words + 1
    return end


@inlined
def _code(text: Packed, at: int) -> int:
    return int(np.int64(text[4 * at]) | np.int64(text[4 * at + 1]) << 8 | np.int64(text[4 * at + 2]) << 16)


@inlined
def _add_word(word: Packed, values: Integers, end: int) -> int:
    """A word of several characters with a digit among them also gives its shape: `b52` has that of `c17`."""
    whole = stem = shape = digits = 0
    for at in range(len(word) // 4):
        if at == STEM_LETTERS:
            stem = combine(whole, 0) & (2**STEM_BITS - 1)
        is_digit = ord("0") <= _code(word, at) <= ord("9")
        whole, shape, digits = combine(whole, _code(word, at)), 3 * shape + 1 + is_digit, digits + is_digit
    values[end] = term(WORD, whole << STEM_BITS | stem)
    if digits and len(word) > 4:
        values[end + 1] = term(SHAPE, shape)
        return end + 2
    return end + 1
