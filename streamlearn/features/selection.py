"""`features.include` and `features.exclude`."""

import fnmatch
import re
from functools import lru_cache

import numpy as np

from streamlearn.config.settings import FeaturesConfig
from streamlearn.records import Table
from streamlearn.values.maps import entries_in

_REMEMBERED_NAMES = 65_536


def pattern_of(names: tuple[str, ...], *, nested: bool = True) -> re.Pattern[str]:
    """Matches each name, and what is nested in it. `*` stands for any text."""
    globs = [re.sub(r"[\[?]", r"[\g<0>]", name) + rest for name in names for rest in ("", ".*")[: 1 + nested]]
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class Selection:
    """Drops the columns that the model must not see."""

    def __init__(self, config: FeaturesConfig) -> None:
        self._keeps_all = not (config.include or config.exclude)
        included, self._excluded = pattern_of(config.include or ("*",)), pattern_of(config.exclude)
        # The fields from which an included one may be derived, as `ip.network` is from `ip`.
        self._sources = pattern_of(
            tuple(name.rpartition(".")[0] for name in config.include if "." in name), nested=False
        )
        self._is_chosen = lru_cache(_REMEMBERED_NAMES)(
            lambda name: included.match(name) and not self._excluded.match(name)
        )

    def keeps(self, name: str) -> bool:
        return self._keeps_all or bool(self._is_chosen(name))

    def apply(self, table: Table, *, spares_sources: bool = True) -> Table:
        """Maps and the sources of derived fields are spared for the `Reader`, which then applies this again."""
        if self._keeps_all:
            return table
        entries = entries_in(table.names) if spares_sources else {}
        spared = {*entries, *(key_column for parts in entries.values() for _, key_column in parts)}
        if spares_sources:
            spared.update(column for column in table.words if self._sources.match(table.names[column]))
        kept = [
            column
            for column, name in enumerate(table.names)
            if self.keeps(name) or (column in spared and not self._excluded.match(name))
        ]
        if len(kept) == len(table.names):
            return table
        words = {new: table.words[old] for new, old in enumerate(kept) if old in table.words}
        return Table(tuple(table.names[column] for column in kept), np.ascontiguousarray(table.numbers[:, kept]), words)
