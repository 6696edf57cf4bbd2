"""What a layout makes of each node that a scan has found: a feature, a part such as the id, or nothing."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.scan_kernel import ARRAY, KINDS, MISSING, OBJECT, ROOTS, STRING, UNCHECKED
from streamlearn.config.settings import WHOLE_RECORD, EventLayout, LabelLayout
from streamlearn.values.table import MAX_NAME_LENGTH

# The first slots, whatever the source.
ID, LABEL, TIME, COMPARED = range(4)
# What a value says of its record. An UNUSUAL one is left to the general decoder.
HAS_FEATURES, HAS_LABEL, UNUSUAL = 1, 2, 4
NONE = -1

# Paths grow with each level, and this bounds their memory.
_MAX_PATH_LENGTH = 2 * MAX_NAME_LENGTH
# No value has this path, so it holds a slot for a source that has no use for it.
_NO_PATH = "." * (_MAX_PATH_LENGTH + 1)
# In MongoDB's change events, whose documents are text.
_DOCUMENTS, _PARTIAL_UPDATES = ("before", "after"), ("updateDescription", "patch")


class Roles(NamedTuple):
    """By node: its column in the table, its slot among the values that are picked out, and its marks by kind."""

    columns: NDArray[np.int32]
    slots: NDArray[np.int32]
    marks: NDArray[np.uint8]


class _Node(NamedTuple):
    source: int
    # What the paths of its children start with, and the names of those if they are features.
    path_prefix: str
    name_prefix: str | None
    is_features: bool


def can_scan(layout: LabelLayout, copied: Sequence[str]) -> bool:
    """Not if a path may lead into an array, whose positions can be written in several ways."""
    paths = [*layout.parts, *(filter(None, [layout.features, layout.value]) if isinstance(layout, EventLayout) else ())]
    parts = (part for path in (*paths, *copied) for part in path.split("."))
    return len(set(paths)) == len(paths) and not any(map(str.isdecimal, parts))


class LayoutRoles:
    """Gives nodes the meaning that `RecordLayout` and `flatten` give to plain values."""

    def __init__(self, layouts: Sequence[LabelLayout], copied: Sequence[str]) -> None:
        """`layouts` are by source, and `copied` are paths in the first."""
        self._layouts = layouts
        self._slots = [{layout.id: ID, layout.label: LABEL, layout.time: TIME} for layout in layouts]
        self._features = [layout.features if isinstance(layout, EventLayout) else None for layout in layouts]
        # The slot of the incumbent's answer is the same in each source.
        self.compares = any(layout.compare for layout in layouts)
        for source, layout in enumerate(layouts if self.compares else ()):
            self._slot_of(source, layout.compare or _NO_PATH)
        for source, features in enumerate(self._features):
            if features:
                # A slot takes one value of each record, which shows up a path that has two meanings.
                self._slot_of(source, features)
        self.copied = {path: self._slot_of(0, path) for path in copied}
        events = layouts[0]
        paths = (events.weight, events.value) if isinstance(events, EventLayout) else ()
        # The slots of the weight and of the value, by their rows in `RawBatch.stakes`.
        self.stakes = {row: self._slot_of(0, path) for row, path in enumerate(paths) if path}
        # By source, the slot of Debezium's operation.
        changes = [source for source, layout in enumerate(layouts) if layout.envelope == "debezium"]
        self.operations = {source: self._slot_of(source, "op") for source in changes}

    @property
    def slot_count(self) -> int:
        return max(map(len, self._slots))

    def of_nodes(
        self, parents: list[int], keys: Sequence[str | None], has_scalars: list[int], unreadable: list[int]
    ) -> tuple[tuple[str, ...], Roles]:
        """The table's names, and the roles. A position in an array has None for a key."""
        columns, slots = np.full((2, len(parents)), NONE, np.int32)
        marks = np.zeros((len(parents), len(KINDS)), np.uint8)
        marks[unreadable] = UNUSUAL
        names: dict[str, int] = {}
        nodes: list[_Node] = []
        positions, keyed = Counter[int](), set[tuple[int, str]]()
        for at, (parent, key) in enumerate(zip(parents, keys, strict=True)):
            if at < ROOTS:
                source, name, path, path_prefix = at, None, WHOLE_RECORD, ""
            else:
                if key is None:
                    key, positions[parent] = str(positions[parent]), positions[parent] + 1
                else:
                    # Escapes can spell one key in two ways.
                    marks[at] |= np.uint8(UNUSUAL * ((parent, key) in keyed))
                    keyed.add((parent, key))
                source, path, name = self._child(nodes[parent], key)
                if len(path) > _MAX_PATH_LENGTH or len(name or "") >= MAX_NAME_LENGTH:
                    marks[at], path, name = UNUSUAL, "", None
                path, path_prefix = "" if path == WHOLE_RECORD else path, f"{path}."
            slots[at] = self._slots[source].get(path, NONE)
            if name is not None and has_scalars[at]:
                columns[at] = names.setdefault(name, len(names))
            if name is not None and nodes[parent].is_features:
                marks[at] |= HAS_FEATURES
            if slots[at] == LABEL:
                marks[at, np.arange(len(KINDS)) != MISSING] |= HAS_LABEL
            if is_features := path == self._features[source]:
                self._mark_features(source, marks[at])
            name_prefix = "" if is_features else None if name is None else f"{name}."
            nodes.append(_Node(source, path_prefix, name_prefix, is_features))
        for at, (parent, key) in enumerate(zip(parents, keys, strict=True)):
            if parent < ROOTS <= at:
                self._mark_envelope(parent, key, (parent, "schema") in keyed, marks[at])
        return tuple(names), Roles(columns, slots, marks)

    def _slot_of(self, source: int, path: str) -> int:
        return self._slots[source].setdefault(path, len(self._slots[source]))

    def _child(self, parent: _Node, key: str) -> tuple[int, str, str | None]:
        """Its source, its path, and its name if it is among the features."""
        path, layout = parent.path_prefix + key, self._layouts[parent.source]
        if parent.name_prefix is None or path in layout.parts:
            return parent.source, path, None
        return parent.source, path, parent.name_prefix + key

    def _mark_features(self, source: int, marks: NDArray[np.uint8]) -> None:
        """An empty object is an event, unless a part such as the id is taken out of it."""
        layout = cast(EventLayout, self._layouts[source])
        holds_parts = any(path.startswith(layout.features_prefix) for path in layout.parts)
        marks[[kind for kind in KINDS if kind not in (MISSING, OBJECT, ARRAY)]] |= UNUSUAL
        marks[[ARRAY] if holds_parts else [ARRAY, OBJECT]] |= HAS_FEATURES

    def _mark_envelope(self, source: int, key: str | None, has_schema: bool, marks: NDArray[np.uint8]) -> None:
        """For a key of the record itself: what only `Envelope.open` can read."""
        envelope = self._layouts[source].envelope
        if envelope != "none" and key == "payload" and has_schema:
            marks |= UNUSUAL
        if envelope == "debezium" and key in _PARTIAL_UPDATES:
            marks |= UNUSUAL
        if envelope == "debezium" and key in _DOCUMENTS:
            marks[[STRING, UNCHECKED]] |= UNUSUAL
