"""`features.include` and `features.exclude`."""

import fnmatch
import re
from functools import lru_cache

import numpy as np

from streamlearn.config.settings import FeaturesConfig
from streamlearn.records import Table

_REMEMBERED_NAMES = 65_536


def pattern_of(names: tuple[str, ...]) -> re.Pattern[str]:
    """Matches each name, and what is nested in it. `*` stands for any text."""
    globs = [re.sub(r"[\[?]", r"[\g<0>]", name) + nested for name in names for nested in ("", ".*")]
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class Selection:
    """Drops the columns that the model must not see."""

    def __init__(self, config: FeaturesConfig) -> None:
        self._keeps_all = not (config.include or config.exclude)
        included, excluded = pattern_of(config.include or ("*",)), pattern_of(config.exclude)
        self.keeps = lru_cache(_REMEMBERED_NAMES)(lambda name: bool(included.match(name) and not excluded.match(name)))

    def apply(self, table: Table) -> Table:
        if self._keeps_all:
            return table
        kept = [column for column, name in enumerate(table.names) if self.keeps(name)]
        words = {new: table.words[old] for new, old in enumerate(kept) if old in table.words}
        return Table(tuple(table.names[column] for column in kept), np.ascontiguousarray(table.numbers[:, kept]), words)
