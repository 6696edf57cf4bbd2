"""One pass over a batch of JSON records, which lists their values and where in its record each one is.

A **node** is such a place: a record itself, a key of an object, or a position in an array. The pass knows no layout.
It converts plain numbers, checks all other syntax that is usual, and marks the rest for a JSON library to check.
A record that is malformed, repeats a key or passes a limit here gets no values.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.syntax_kernel import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    FAILED,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    bare_end,
    repeats,
    skip_space,
    starts_with,
    string_end,
)
from streamlearn.codecs.json.text_kernel import FALSE, NULL, TRUE, Text, byte_at, read_number, text_of
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.values.table import MAX_DEPTH, MAX_FIELDS

# A value's kind. MISSING is null or NaN, and an UNCHECKED scalar may not be valid.
NUMBER, BOOLEAN, MISSING, STRING, UNCHECKED, OBJECT, ARRAY = KINDS = range(7)
# The fields of a node. Its key is where the text first had it, and is empty for a position. The next three are the
# nodes that came after it and first within it, which are tried first. ROW is the latest that had it.
PARENT, HAS_SCALARS, KEY_START, KEY_STOP, _NEXT, _FIRST_KEY, _FIRST_ITEM, _ROW = NODE_FIELDS = range(8)
# The first nodes are the records of each source. They are nobody's child, so 0 also stands for no node.
ROOTS = 2

_MAX_KEY_BYTES = 4096
_MAX_PROBES = 64
_NAN = text_of(b"NaN")


class Values(NamedTuple):
    """Row i has the values from `firsts[i]` to `firsts[i + 1]`, in the order in which they start."""

    firsts: NDArray[np.int64]
    nodes: NDArray[np.uint16]
    kinds: NDArray[np.uint8]
    numbers: NDArray[np.float64]
    # Where each starts and stops in the text.
    spans: NDArray[np.int32]


class Tree(NamedTuple):
    """The nodes, each after its parent."""

    size: NDArray[np.int64]
    nodes: NDArray[np.int32]
    # A hash table of those that have a key, and the values that are open at each depth.
    slots: NDArray[np.uint16]
    stack: NDArray[np.int64]


def scan_records(text: Text, sizes: NDArray[np.int64], sources: NDArray[np.uint8]) -> tuple[Values, NDArray[np.int32]]:
    """Gives the values and the nodes. It reserves some ten times the text's size."""
    # A value takes two bytes, unless its record fails with brackets still open.
    room = len(text) // 2 + MAX_DEPTH + 2
    kinds, spans = np.empty(room, np.uint8), np.empty((room, 2), np.int32)
    values = Values(np.empty(len(sizes) + 1, np.int64), np.empty(room, np.uint16), kinds, np.empty(room), spans)
    nodes = np.empty((min(room + ROOTS, MAX_FIELDS), len(NODE_FIELDS)), np.int32)
    slots = np.zeros(2 << (len(nodes) - 1).bit_length(), np.uint16)
    tree = Tree(np.zeros(1, np.int64), nodes, slots, np.empty(MAX_DEPTH, np.int64))
    _scan(text, sizes, sources, values, tree)
    return values, nodes[: tree.size[0]]


@kernel
def _scan(text: Text, sizes: NDArray[np.int64], sources: NDArray[np.uint8], values: Values, tree: Tree) -> None:
    for _ in range(ROOTS):
        _new_node(tree, 0, 0, 0)
    start = count = values.firsts[0] = 0
    for row in range(len(sizes)):
        end, following = _record(text, start, row, int(sources[row] != 0), count, values, tree)
        count = values.firsts[row + 1] = following if end == start + sizes[row] else count
        start += sizes[row] + 1


@inlined
def _record(text: Text, at: int, row: int, node: int, count: int, values: Values, tree: Tree) -> tuple[int, int]:
    """The place after the record, and the new count of values."""
    nodes, depth, parent, is_object = tree.nodes, 0, 0, False
    while True:
        at, entry = skip_space(text, at), np.uint64(count)
        if nodes[np.uint64(node), _ROW] == row:
            return FAILED, 0
        nodes[np.uint64(node), _ROW], values.nodes[entry], values.spans[entry, 0], count = row, node, at, count + 1
        byte, link = byte_at(text, at), _NEXT
        if byte == OPEN_OBJECT or byte == OPEN_ARRAY:  # noqa: SIM109
            if depth == MAX_DEPTH:
                return FAILED, 0
            tree.stack[depth], depth, parent, is_object = entry, depth + 1, node, byte == OPEN_OBJECT
            values.kinds[entry], at = OBJECT if is_object else ARRAY, skip_space(text, at + 1)
            if byte_at(text, at) != _closing(is_object):
                link = _FIRST_KEY if is_object else _FIRST_ITEM
        else:
            values.kinds[entry], values.numbers[entry], at = _scalar(text, at)
            if at == FAILED or not depth:
                return FAILED, 0
            values.spans[entry, 1], nodes[np.uint64(node), HAS_SCALARS], at = at, 1, skip_space(text, at)
        if link == _NEXT:
            while byte_at(text, at) != COMMA:
                if byte_at(text, at) != _closing(is_object):
                    return FAILED, 0
                depth, node = depth - 1, parent
                values.spans[tree.stack[depth], 1], at = at + 1, skip_space(text, at + 1)
                if not depth:
                    return at, count
                parent, is_object = int(np.int64(nodes[node, PARENT])), values.kinds[tree.stack[depth - 1]] == OBJECT
            at = skip_space(text, at + 1)
        node, at = _child(text, at, parent, is_object, node, link, tree)
        if not node:
            return FAILED, 0


@inlined
def _closing(is_object: bool) -> int:
    return CLOSE_OBJECT if is_object else CLOSE_ARRAY


@inlined
def _scalar(text: Text, at: int) -> tuple[int, float, int]:
    """Its kind, its number and its end."""
    if byte_at(text, at) == QUOTE:
        end, is_plain = string_end(text, at)
        return STRING if is_plain else UNCHECKED, math.nan, end
    number, end = read_number(text, at)
    if not math.isnan(number):
        return NUMBER, number, end
    if starts_with(text, at, NULL):
        return MISSING, math.nan, at + len(NULL)
    if starts_with(text, at, _NAN):
        return MISSING, math.nan, at + len(_NAN)
    if starts_with(text, at, TRUE):
        return BOOLEAN, 1.0, at + len(TRUE)
    if starts_with(text, at, FALSE):
        return BOOLEAN, 0.0, at + len(FALSE)
    return UNCHECKED, math.nan, bare_end(text, at)


@inlined
def _child(text: Text, at: int, parent: int, has_key: bool, before: int, link: int, tree: Tree) -> tuple[int, int]:
    """The node that comes here, or 0, and the place after its key. The `link` of the node `before` is tried first."""
    nodes = tree.nodes
    node = int(np.int64(nodes[np.uint64(before), np.uint64(link)]))
    if not has_key:
        node = nodes[np.uint64(before), np.uint64(link)] = node or _new_node(tree, parent, 0, 0)
        return node, at
    if not (node and _has_key(text, at, nodes, node)):
        node = nodes[before, link] = _look_up(text, at, parent, tree)
    at = skip_space(text, at + nodes[np.uint64(node), KEY_STOP] - nodes[np.uint64(node), KEY_START])
    return node if byte_at(text, at) == COLON else 0, at + 1


@inlined
def _has_key(text: Text, at: int, nodes: NDArray[np.int32], node: int) -> bool:
    start, stop = np.int64(nodes[np.uint64(node), KEY_START]), np.int64(nodes[np.uint64(node), KEY_STOP])
    return repeats(text, at, int(start), int(stop))


@inlined
def _look_up(text: Text, at: int, parent: int, tree: Tree) -> int:
    end, digest = string_end(text, at)[0], parent
    if end == FAILED or end - at > _MAX_KEY_BYTES:
        return 0
    for place in range(at, end):
        digest = (digest * 31 ^ byte_at(text, place)) * 0x2545F4914F6CDD1D
    for probe in range(_MAX_PROBES):
        slot = (digest >> 40) + probe & len(tree.slots) - 1
        node = int(np.int64(tree.slots[slot]))
        if not node:
            node = tree.slots[slot] = _new_node(tree, parent, at, end)
            return node
        if tree.nodes[node, PARENT] == parent and _has_key(text, at, tree.nodes, node):
            return node
    return 0


@inlined
def _new_node(tree: Tree, parent: int, key_start: int, key_stop: int) -> int:
    """0 if there is no room."""
    node = int(tree.size[0])
    if node == len(tree.nodes):
        return 0
    tree.size[0] += 1
    new = tree.nodes[node]
    new[PARENT], new[HAS_SCALARS], new[KEY_START], new[KEY_STOP] = parent, 0, key_start, key_stop
    new[_NEXT], new[_FIRST_KEY], new[_FIRST_ITEM], new[_ROW] = 0, 0, 0, -1
    return node
