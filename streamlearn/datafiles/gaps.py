"""Whether `NA` and its like mean a missing value, or a word such as North America. Delimited text can't say."""

import re
from collections.abc import Mapping, Sequence

from streamlearn.datafiles.cells import Value, cleaned, is_missing, is_number
from streamlearn.datafiles.rows import FileOptions, Findings, Roles
from streamlearn.errors import quoted
from streamlearn.values.labels import quantity

_CAPITALS = re.compile(r"(?!(?:YES|NO|TRUE|FALSE)$)[A-Z]{2,}")
_SURE_GAPS = {"", "?", "\\N"}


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
