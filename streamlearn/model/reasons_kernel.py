"""The loops around the scoring of tries. A try is an event, whole or without one of its fields."""

import math

from streamlearn.compiled.array_types import Doubles, Flags, Indices
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.features.cells import NUMBER, kind_of
from streamlearn.features.columns_kernel import NONE

NO_FIELD = -1
_DIGITS = 4
# The starts, the fields and the values of `Cells`.
Rows = tuple[Integers, Indices, Integers]


@kernel
def count_cells(starts: Integers, rows: Integers) -> int:
    count = 0
    for row in rows:
        count += starts[row + 1] - starts[row]
    return count


@kernel
def list_tries(cells: Rows, rows: Integers, screen: tuple[Integers, Flags], seen: Integers, tries: Integers) -> int:
    """Write each try's row, and the field that it lacks. Returns how many there are.

    `screen` has each field's numeric column, and by row the columns to try. `seen` is 0 for each field.
    """
    (starts, fields, values), (column_of, likely) = cells, screen
    count = 0
    for place, row in enumerate(rows):
        for cell in range(starts[row] - 1, starts[row + 1]):
            field = NO_FIELD if cell < starts[row] else int(fields[cell])
            if field != NO_FIELD:
                column = column_of[field]
                is_likely = column != NONE and likely[place, column]
                if seen[field] == place + 1 or (kind_of(values[cell]) == NUMBER and not is_likely):
                    continue
                seen[field] = place + 1
            tries[0, count], tries[1, count] = row, field
            count += 1
    return count


@kernel
def leave_out(cells: Rows, rows: Integers, left_out: Integers, new: Rows) -> None:
    (starts, fields, values), (new_starts, new_fields, new_values) = cells, new
    end = new_starts[0] = 0
    for place, row in enumerate(rows):
        for cell in range(starts[row], starts[row + 1]):
            if fields[cell] != left_out[place]:
                new_fields[end], new_values[end] = fields[cell], values[cell]
                end += 1
        new_starts[place + 1] = end


@kernel
def keep_largest(left_out: Integers, scores: Doubles, keys: Integers, fields: Integers, effects: Doubles) -> None:
    """Fill in each event's largest effects, in falling order of size and then by key. They start as 0."""
    place, whole = -1, 0.0
    for at, field in enumerate(left_out):
        if field == NO_FIELD:
            place, whole = place + 1, scores[at]
            continue
        effect = _rounded(whole - scores[at])
        for rank in range(effects.shape[1]):
            size, held = abs(effect), abs(effects[place, rank])
            if size > held or (size == held > 0 and keys[field] < keys[fields[place, rank]]):
                fields[place, rank], field = field, fields[place, rank]
                effects[place, rank], effect = effect, effects[place, rank]


@inlined
def _rounded(effect: float) -> float:
    """To a few significant digits. A power of ten is exact where its inverse isn't."""
    if not 1e-300 < abs(effect) < math.inf:
        return 0.0
    shift = _DIGITS - 1 - math.floor(math.log10(abs(effect)))
    unit = 10.0 ** abs(shift)
    return float(round(effect * unit) / unit if shift > 0 else round(effect / unit) * unit)
