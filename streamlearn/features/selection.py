"""`features.include` and `features.exclude`."""

import fnmatch
import re
from functools import lru_cache

import numpy as np

from streamlearn.config.settings import FeaturesConfig
from streamlearn.records import Table
from streamlearn.values.maps import entries_in

_REMEMBERED_NAMES = 65_536


def pattern_of(names: tuple[str, ...]) -> re.Pattern[str]:
    """Matches each name, and what is nested in it. `*` stands for any text."""
    globs = [re.sub(r"[\[?]", r"[\g<0>]", name) + nested for name in names for nested in ("", ".*")]
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class Selection:
    """Drops the columns that the model must not see."""

    def __init__(self, config: FeaturesConfig) -> None:
        self._keeps_all = not (config.include or config.exclude)
        included, self._excluded = pattern_of(config.include or ("*",)), pattern_of(config.exclude)
        self.keeps = lru_cache(_REMEMBERED_NAMES)(lambda name: included.match(name) and not self._excluded.match(name))

    def apply(self, table: Table, *, spares_maps: bool = True) -> Table:
        """A map's entries are spared until the `Reader` has named them by their keys, and applies this again."""
        if self._keeps_all:
            return table
        entries = entries_in(table.names) if spares_maps else {}
        in_maps = {*entries, *(key_column for parts in entries.values() for _, key_column in parts)}
        kept = [
            column
            for column, name in enumerate(table.names)
            if self.keeps(name) or (column in in_maps and not self._excluded.match(name))
        ]
        if len(kept) == len(table.names):
            return table
        words = {new: table.words[old] for new, old in enumerate(kept) if old in table.words}
        return Table(tuple(table.names[column] for column in kept), np.ascontiguousarray(table.numbers[:, kept]), words)
