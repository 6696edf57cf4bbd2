"""A column of text cells to numbers, booleans, words and missing values."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse, islice

import msgspec

from streamlearn.datafiles.rows import DecimalMark, FileOptions, Findings, Roles, Rows, rows_from_columns
from streamlearn.errors import InputError, quoted
from streamlearn.values.labels import canonical, quantity
from streamlearn.values.table import is_long_id, says_more_than_its_number

Value = int | float | bool | str | None

# In lower case. "none" and "-" aren't here, since both are common names of a class.
MISSING = frozenset(
    {"", "?", "na", "n/a", "<na>", "nan", "-nan", "nat", "null", "\\n", "inf", "+inf", "-inf", "infinity"}
    | {"+infinity", "-infinity", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_BOOLEANS = {"true": True, "false": False}
_JSON_NUMBERS = msgspec.json.Decoder(list[int | float | None])
_USUAL_GAPS = dict.fromkeys(["", " ", "?", " ?", "NA", "N/A", "NaN", "nan", "NULL"], "null")
_MAX_NUMBER_CHARACTERS = 400
_JUDGED_CELLS = 300
# A label such as `4 stars` is a class. With more distinct values than this, it is a quantity.
_MAX_CLASSES_WITH_UNIT = 20
_CAPITALS = re.compile(r"(?!(?:YES|NO|TRUE|FALSE)$)[A-Z]{2,}")
_SURE_GAPS = {"", "?", "\\N"}

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_SPELLINGS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[, ']\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}", re.A),
    "comma": re.compile(rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[. ']\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}", re.A),
}
_TO_PLAIN: dict[DecimalMark, dict[int, int | None]] = {
    "point": str.maketrans("", "", ", '"),
    "comma": str.maketrans(",", ".", ". '"),
}
_TYPOGRAPHY = str.maketrans("−’", "-'")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.A)
_DOTTED = re.compile(r"\d+(\.\d+){2,}", re.A)
_IP_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.|$)){4}", re.A)
_WITH_UNIT = re.compile(r"([$€£¥] ?)?([+-]?\d(?:[\d.,' ]*\d)?)( ?[%$€£¥°]\S{0,3}| [^\d\s]\S{0,9})?")


def cleaned(cell: str) -> str:
    """Return a cell without padding, and with accents in one form however they were typed."""
    text = cell.replace("\x00", "").strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def is_missing(cell: str) -> bool:
    return cleaned(cell).lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number in any spelling, with or without a unit."""
    text = _plain_digits(cleaned(cell))
    with_unit = _WITH_UNIT.fullmatch(text)
    return bool(_marks_fitting(text) or (with_unit and _marks_fitting(with_unit[2])))


def are_dotted_codes(cells: Iterable[str]) -> bool:
    """Whether a column holds IP addresses or versions, some of which look like numbers with thousands points."""
    texts = {cleaned(cell) for cell in set(cells) if not is_missing(cell)}
    dotted = list(filter(_DOTTED.fullmatch, texts))
    return 2 * sum(bool(_IP_ADDRESS.fullmatch(text)) or not is_number(text) for text in dotted) > len(texts)


def decimal_mark_of(cells: Iterable[str]) -> DecimalMark | None:
    """Return the decimal mark that the cells prove, if they prove just one. `1,234` proves none."""
    fitting = (_marks_fitting(_plain_digits(cleaned(cell))) for cell in set(cells))
    proved = {marks[0] for marks in fitting if len(marks) == 1}
    return proved.pop() if len(proved) == 1 else None


def unit_of(cells: Iterable[str], min_distinct: int) -> tuple[str, str] | None:
    """Return what stands before and after the number in every cell, as in `$12` or `12 kg`."""
    texts = {cleaned(cell) for cell in set(cells) if not is_missing(cell)}
    units = set()
    for text in texts:
        match = _WITH_UNIT.fullmatch(text.replace("\xa0", " ").replace("\u202f", " "))
        if not match or not _marks_fitting(match[2]):
            return None
        units.add(((match[1] or "").strip(), (match[3] or "").strip()))
    units.discard(("", ""))
    return units.pop() if len(units) == 1 and len(texts) >= min_distinct else None


def without_unit(cells: Iterable[str], unit: tuple[str, str] | None) -> Sequence[str]:
    before, after = unit or ("", "")
    return [cleaned(cell).removeprefix(before).removesuffix(after) for cell in cells]


class TextColumns:
    """Turns a delimited file's columns of text cells into rows, chunk by chunk. No I/O.

    `samples` has the first cells of every column, by name. They settle what only a whole column can show, and
    `findings` is told of it.
    """

    def __init__(
        self,
        samples: Mapping[str, Sequence[str]],
        roles: Roles,
        options: FileOptions,
        findings: Findings,
        *,
        separator: str,
    ) -> None:
        self._roles, self._findings = roles, findings
        samples = {name: cells for name, cells in samples.items() if name not in roles.unread}
        roles = replace(roles, codes=roles.codes.union(name for name in samples if are_dotted_codes(samples[name])))
        units = {
            name: unit_of(cells, _MAX_CLASSES_WITH_UNIT + 1 if name == roles.label else 1)
            for name, cells in samples.items()
            if name not in (roles.id, *roles.codes)
        }
        marks = {name: decimal_mark_of(without_unit(samples[name], unit)) for name, unit in units.items()}
        proved = {mark for mark in marks.values() if mark}
        # Between commas, a quoted `1,2` is as likely a list, so it says nothing about the other columns.
        common = min(proved) if len(proved) == 1 and (separator, *proved) != (",", "comma") else None
        for name, unit in units.items():
            if unit:
                findings.note(f"Column {quoted(name)} is read as numbers, without {quoted(''.join(unit))}.")
        words = words_like_gaps(samples, roles, options, findings)
        self._readers = {
            name: CellReader(name, roles, options.decimal or marks.get(name) or common, units.get(name), words[name])
            for name in samples
        }

    def read(self, columns: Mapping[str, Sequence[str]], lines: Sequence[int]) -> Rows:
        """`lines` has each row's line number. Raises InputError for a cell that is ambiguous."""
        values = {name: reader.read(columns[name], lines) for name, reader in self._readers.items()}
        if (label := self._roles.label) is not None and self._roles.has_classes:
            note_lost_classes(label, columns[label], values[label], self._findings)
        for name in (name for name, reader in self._readers.items() if reader.has_long_ids):
            self._findings.note(
                f"The long digits in column {quoted(name)} are read as ids. A quantity that long needs a decimal point."
            )
        return rows_from_columns(lines, values, self._roles)


class CellReader:
    """Converts one column for a text format's reader, chunk by chunk, and remembers what it holds. No I/O."""

    def __init__(
        self,
        name: str,
        roles: Roles,
        mark: DecimalMark | None,
        unit: tuple[str, str] | None = None,
        words: Collection[str] = (),
    ) -> None:
        """`words` are values of this column, although they usually stand for a missing one."""
        self._name, self._mark, self._unit, self._words = name, mark, unit, words
        self._is_id, self._has_codes = name == roles.id, name in roles.codes
        self._has_classes = name == roles.label and roles.has_classes
        # Whether long digits are quantities, and not ids. None until the column has had a value.
        self._has_quantities = True if unit or name in (roles.label, roles.event_time, roles.label_time) else None
        self.has_long_ids = False

    def read(self, cells: Sequence[str], lines: Sequence[int]) -> Sequence[Value]:
        """Raises InputError for a number whose value depends on a decimal mark that isn't known."""
        if self._is_id:
            return list(map(str.strip, cells))
        if self._has_codes:
            codes = {cell: self._code(cleaned(cell)) for cell in set(cells)}
            return list(map(codes.__getitem__, cells))
        if self._has_quantities is None:
            self._judge_digits(cells)
        values = self._values(cells, lines)
        if not self._has_classes:
            return values
        spellings = {
            cell: cleaned(cell)
            for cell, value in dict(zip(cells, values, strict=True)).items()
            if _is_own_class(cell, value)
        }
        return list(map(spellings.get, cells, values)) if spellings else values

    def _judge_digits(self, cells: Sequence[str]) -> None:
        """A cell is read as a string is, unless the column's other numbers show that long ones are quantities too."""
        first = set(islice(filterfalse(is_missing, dict.fromkeys(cells)), _JUDGED_CELLS))
        if not first:
            return
        ids = sum(self._is_long_id(cleaned(cell)) for cell in first)
        others = sum(map(is_number, first)) - ids
        # Ids may have a placeholder such as 0 among them, and a tenth may be cut short.
        self._has_quantities = others > (1 + ids / 10 if ids else 0)
        self.has_long_ids = ids > 0 and not self._has_quantities

    def _is_long_id(self, text: str) -> bool:
        """Spaces may group a telephone number's digits as they do thousands."""
        return is_long_id(self._name, text.replace(" ", ""))

    def _code(self, text: str) -> Value:
        """Only a number's plain spelling is read as that number."""
        if text.lower() in MISSING or text.lower() in _BOOLEANS:
            return self._value(text)
        return (
            msgspec.json.decode(text) if _PLAIN_NUMBER.fullmatch(text) and not says_more_than_its_number(text) else text
        )

    def _values(self, cells: Sequence[str], lines: Sequence[int]) -> Sequence[Value]:
        if self._unit:
            cells = without_unit(cells, self._unit)
        if self._has_quantities and not self._words:
            if numbers := self._json_numbers(cells):
                return numbers
            may_have_gaps = not cells[0][-1:].isalpha() or cells[0] in _USUAL_GAPS
            if may_have_gaps and (numbers := self._json_numbers(list(map(_USUAL_GAPS.get, cells, cells)))):
                return numbers
        values: dict[str, Value] = dict.fromkeys(cells)
        self._mark = self._mark or decimal_mark_of(cell for cell in values if "," in cell or "." in cell)
        for cell in values:
            try:
                values[cell] = self._value(cleaned(cell))
            except InputError as error:
                raise InputError(f"line {lines[cells.index(cell)]:,}: {error}") from None
        return list(map(values.__getitem__, cells))

    def _json_numbers(self, cells: Sequence[str]) -> Sequence[Value] | None:
        """Read the whole column in one call, which works if every cell is a plain number or null."""
        if self._mark == "comma":
            text = "\n".join(cells)
            if "." in text:
                return None
            text = text.replace(",", ".").replace("\n", ",")
        else:
            text = ",".join(cells)
        try:
            numbers = _JSON_NUMBERS.decode(f"[{text}]")
        except msgspec.DecodeError:
            return None
        return numbers if len(numbers) == len(cells) else None

    def _value(self, text: str) -> Value:
        lower = text.lower()
        if lower in MISSING:
            return text if text in self._words else None
        if not self._has_quantities and self._is_long_id(text):
            return text
        digits = _plain_digits(text)
        marks = _marks_fitting(digits)
        if not marks:
            return _BOOLEANS.get(lower, text)
        if self._mark is None and len(marks) == 2 and "," in digits:
            raise InputError(
                f"{quoted(text)} in column {quoted(self._name)} may have a decimal comma or a thousands "
                "comma: pass --decimal comma or --decimal point"
            )
        if self._mark is not None and self._mark not in marks and "," in digits:
            return text
        return _number(digits.translate(_TO_PLAIN[self._mark if self._mark in marks else marks[0]]))


def _is_own_class(cell: str, value: Value) -> bool:
    """Whether a label was read as a number that is another class than its text, as 1.1 is than the version 1.10."""
    if cell == str(value) or not isinstance(value, float) or not says_more_than_its_number(text := cleaned(cell)):
        return False
    return float(text) == value and canonical(text) != value


def _number(plain: str) -> Value:
    if plain.isdigit() and plain.startswith("0") and len(plain) > 1:
        # A code such as 007 keeps its spelling. The model reads a number in a string as a number.
        return plain
    number = float(plain)
    if not math.isfinite(number):
        # Such as the hash 12e4567.
        return plain
    return int(plain) if plain.lstrip("+-").isdigit() else number


def _plain_digits(text: str) -> str:
    """Undo full-width digits, typographic signs, and the accountants' negatives `(12)` and `12-`."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    return f"-{text[:-1]}" if text.endswith("-") else text


def _marks_fitting(text: str) -> list[DecimalMark]:
    if len(text) > _MAX_NUMBER_CHARACTERS:
        return []
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]


def words_like_gaps(
    samples: Mapping[str, Sequence[str]], roles: Roles, options: FileOptions, findings: Findings
) -> dict[str, set[str]]:
    """For each column, the words that aren't missing values in it.

    A configured class is one. So is `NA` among codes in capitals, unless the file writes it for a missing number, and
    the column has no empty cell.
    """
    distinct = {name: set(map(cleaned, cells)) for name, cells in samples.items()}
    others = {name: [cell for cell in cells if not is_missing(cell)] for name, cells in distinct.items()}
    marks_gaps = any("NA" in distinct[name] and any(map(is_number, own)) for name, own in others.items())
    words: dict[str, set[str]] = {name: set() for name in samples}
    for name, own in others.items():
        if name == roles.label and (classes := options.settings.model.classes):
            words[name] = {label for label in classes if isinstance(label, str) and is_missing(label)}
        elif (
            (not marks_gaps or "" in distinct[name])
            and _are_codes(own)
            and not (name == roles.label and _has_no_room(own, options))
        ):
            words[name] = {"NA"}
            if "NA" in distinct[name] and name == roles.label:
                findings.note(f"'NA' in column {quoted(name)} is read as a class. For no label, leave the cell empty.")
    return words


def _are_codes(words: list[str]) -> bool:
    """Most are enough, since Norway is NO and a file may have slips."""
    return 2 * sum(map(bool, map(_CAPITALS.fullmatch, words))) > len(words)


def _has_no_room(classes: list[str], options: FileOptions) -> bool:
    return options.task == "binary" and len(classes) > 1


def note_lost_classes(name: str, cells: Sequence[str], labels: Sequence[Value], findings: Findings) -> None:
    """Say so where a cell among words was read as no label, and might have been a class."""
    if None not in (distinct := set(labels)):
        return
    if any(label is not None and isinstance(quantity(label), str) for label in distinct):
        lost = {cleaned(cell) for cell, label in zip(cells, labels, strict=True) if label is None} - _SURE_GAPS
        for word in sorted(lost):
            findings.note(
                f"{quoted(word)} in column {quoted(name)} is read as no label. If it is a class, list the classes "
                "under model.classes in a --config file."
            )
