"""The table's functions run as plain Python here, against a dict."""

import numpy as np
import pytest

from streamlearn.compiled.key_table import ABSENT, FIRST, KeyTable, find, insert, use
from streamlearn.errors import StateError

ROW_BYTES = 16


@pytest.fixture(autouse=True)
def without_prefetching(monkeypatch):
    """It exists only in compiled code, and changes no result."""
    monkeypatch.setattr("streamlearn.compiled.key_table.prefetch", lambda *_: None)


def visit(table, key):
    """Count a sighting of the key in its row, and return that count."""
    parts = table.parts(1)
    if (row := find(parts, key)) == ABSENT:
        row = insert(parts, key)
    else:
        use(parts, row)
    parts.values[row, FIRST] += 1
    return int(parts.values[row, FIRST])


def held(table, keys):
    parts = table.parts(0)
    return {key: int(parts.values[row, FIRST]) for key in keys if (row := find(parts, key)) != ABSENT}


def random_keys(count, seed=0):
    return np.random.default_rng(seed).integers(-(2**63), 2**63, count).tolist()


@pytest.mark.parametrize("clash", [0, 2**12 - 1], ids=["spread", "all in one slot"])
def test_a_key_keeps_its_own_row_until_it_is_forgotten(clash):
    table, keys, counts = KeyTable(2, 40 * ROW_BYTES), [key | clash for key in random_keys(120)], {}
    for pick in np.random.default_rng(1).zipf(1.2, 600) % len(keys):
        counts[keys[pick]] = counts.get(keys[pick], 0) + 1
        assert visit(table, keys[pick]) == counts[keys[pick]]
        kept = held(table, counts)
        assert kept.items() <= counts.items()
        assert len(kept) == table.usage().keys == min(len(counts), 40)
        counts = kept
    assert table.usage().forgotten > 50


def test_a_flood_of_keys_that_never_recur_pushes_out_none_that_has():
    table, useful = KeyTable(2, 200 * ROW_BYTES), random_keys(140)
    for key in [*useful, *useful, *random_keys(5000, seed=1)]:
        visit(table, key)
    assert held(table, useful) == dict.fromkeys(useful, 2)


def test_keys_that_went_out_of_use_give_way_to_those_that_came_into_use():
    table, old, new = KeyTable(2, 200 * ROW_BYTES), random_keys(200), random_keys(150, seed=1)
    for key in old * 5 + np.random.default_rng(0).choice(new, 3000).tolist():
        visit(table, key)
    assert len(held(table, new)) == len(new)


def test_a_lower_bound_keeps_the_keys_that_were_used_most():
    table, keys = KeyTable(2, 100 * ROW_BYTES), random_keys(100)
    for key in keys + keys[::4]:
        visit(table, key)
    table.bound(25 * ROW_BYTES)
    assert (held(table, keys), table.usage()) == (dict.fromkeys(keys[::4], 2), (25, 25, 75))


def test_a_stored_table_larger_than_its_bound_is_refused():
    table = KeyTable(2, 100 * ROW_BYTES)
    for key in random_keys(100):
        visit(table, key)
    with pytest.raises(StateError, match="a table's rows"):
        KeyTable(2, 99 * ROW_BYTES).load(table.to_state())
