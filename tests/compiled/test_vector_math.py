"""The compiled parts, each against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.vector import LANES, aligned_zeros, load, padded, store
from streamlearn.compiled.vector_math import cos_sin, exp2
from streamlearn.learners.paper.selection import choose_weakest


@kernel
def apply_polynomials(values, results):
    for at in range(0, len(values), LANES):
        cos, sin = cos_sin(load(values, at))
        store(results, (0, at), exp2(load(values, at)))
        store(results, (1, at), cos)
        store(results, (2, at), sin)


@kernel
def weakest(strength, born, chosen):
    choose_weakest(strength, born, len(chosen), chosen)


def polynomials(values):
    values = np.resize(values.astype(np.float32), padded(len(values)))
    results = np.empty((3, len(values)), np.float32)
    apply_polynomials(values, results)
    return values.astype(float), *results


def floats_of_every_size():
    """Every 1021st finite float32, of both signs."""
    positive = np.arange(0, 0x7F80_0000, 1021, dtype=np.int32).view(np.float32)
    return np.concatenate([positive, -positive])


def test_exp2_holds_its_relative_error_over_its_whole_range():
    sizes = floats_of_every_size()
    x, powers, _, _ = polynomials(np.concatenate([sizes[sizes <= 127], np.linspace(-101, 127, 10**6), [-np.inf]]))
    assert np.abs(powers[x > -100] / np.exp2(x[x > -100]) - 1).max() < 3e-7
    assert not powers[x <= -100].any()


def test_cos_and_sin_hold_their_error_for_any_finite_angle():
    turns, _, cos, sin = polynomials(np.concatenate([floats_of_every_size(), np.linspace(-2, 2, 10**6)]))
    radians = 2 * np.pi * (turns - np.rint(turns))
    assert np.abs(cos - np.cos(radians)).max() < 1e-5
    assert np.abs(sin - np.sin(radians)).max() < 1e-5


@pytest.mark.parametrize("budget", [1, 15, 16, 17, 100, 5000])
@pytest.mark.parametrize("distinct", [1, 3, 10**6])
def test_the_weakest_are_those_that_a_sort_by_strength_and_age_puts_first(budget, distinct):
    random = np.random.default_rng(budget)
    strength, born = np.full(padded(budget), np.inf, np.float32), np.full(padded(budget), np.nan)
    for count in {1, budget, *random.integers(1, budget + 1, 10)}:
        strength[:budget] = np.exp(-120 * random.integers(distinct, size=budget) / distinct)
        born[:budget] = 2**52 + random.choice(10 * budget, budget, replace=False)
        chosen = np.full(count, -1)
        weakest(strength, born, chosen)
        assert_array_equal(chosen, np.sort(np.lexsort((born, strength))[:count]))


def test_aligned_arrays_start_on_a_cache_line():
    assert {aligned_zeros((rows, LANES)).ctypes.data % 64 for rows in range(1, 30)} == {0}
