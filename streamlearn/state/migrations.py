"""How what an earlier release stored becomes what this one reads.

To change a stored format, append a migration here, which raises the version. Then write the new version's
samples with `python -m tests.state.samples`: the tests open those of every version.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum

from streamlearn.errors import StateError
from streamlearn.state import format_2, format_3
from streamlearn.stored import State


class Content(StrEnum):
    """What a container holds, told by a top-level key that it alone has, in every version."""

    CHECKPOINT = "task"
    JOURNAL_ENTRY = "batches"
    SAVED_LEARNER = "learner"
    PICKLED_ESTIMATOR = "settings"


# Takes the state of one version to the next. Content that it doesn't name is the same in both. Arrays are views of
# the stored bytes, so it replaces them and never writes to them. `from_state` checks the result.
Migration = Mapping[Content, Callable[[State], State]]

# The first takes version 1 to 2, the second 2 to 3, and so on.
MIGRATIONS: list[Migration] = [
    {
        Content.CHECKPOINT: format_2.migrate_checkpoint,
        Content.JOURNAL_ENTRY: format_2.migrate_journal_entry,
        Content.PICKLED_ESTIMATOR: format_2.migrate_model,
    },
    {
        Content.CHECKPOINT: format_3.migrate_checkpoint,
        Content.JOURNAL_ENTRY: format_3.migrate_journal_entry,
        Content.PICKLED_ESTIMATOR: format_3.migrate_estimator,
    },
]


def current_version() -> int:
    return len(MIGRATIONS) + 1


def migrate(state: State, version: int) -> State:
    """Bring the state of an earlier version to the current one, a version at a time. Raises StateError."""
    try:
        for migration in MIGRATIONS[version - 1 :]:
            for content in migration.keys() & state.keys():
                state = migration[content](state)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise StateError(f"the stored state is damaged: it doesn't fit format {version}: {error!r}") from None
    return state
