import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamlearn.errors import InputError, StateError
from streamlearn.features.scaling import Scaler, TargetScaler
from streamlearn.features.scaling_kernel import KEPT, START_VALUES, VARIANCE
from tests.support.batches import frozen_state

WILD = [1e12, -1e30, 1.7e308, np.inf, np.nan]


def normal(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def scaler_for(*indicators):
    scaler = Scaler()
    scaler.grow(np.array(indicators, bool))
    return scaler


def scaled(column, scaler=None):
    return (scaler or scaler_for(False)).transform(np.reshape(column, (-1, 1)), np.ones(len(column), bool))[0][:, 0]


def assert_follows(result, signal, tolerance=0.25):
    assert np.sqrt(np.mean((result - signal) ** 2)) < tolerance


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e18, 0), (1, 1.7e9), (1e3, -1.7e15), (1e-100, 0)])
def test_any_unit_and_offset_give_the_standard_score(unit, offset):
    signal = normal(3000)
    assert_follows(scaled(signal * unit + offset)[500:], signal[500:], 0.1)
    assert_follows(TargetScaler().transform(signal * unit + offset)[0][500:], signal[500:], 0.1)


@pytest.mark.parametrize("wild", WILD)
@pytest.mark.parametrize("rows", [[0], [1], [2], [0, 1], [0, 1, 2], [31, 32, 33], [100, 400, 401]], ids=str)
def test_wild_values_in_any_rows_leave_the_scale_alone(wild, rows):
    signal = normal(2000)
    column = 50 + 10 * signal
    column[rows] = wild
    assert_follows(scaled(column)[500:], signal[500:], 0.15)
    assert_follows(TargetScaler().transform(column)[0][500:], signal[500:], 0.15)


@pytest.mark.parametrize("row", range(4))
@pytest.mark.parametrize("wild", WILD)
def test_one_wild_target_is_never_served_as_the_centre_or_the_spread(wild, row):
    targets = 50 + 10 * normal(40)
    targets[row] = wild
    _, centres, spreads = TargetScaler().transform(targets)
    assert np.abs(centres).max() < 500
    assert spreads.max() < 500


@pytest.mark.parametrize("stuck", [-999.0, 9999.0])
@pytest.mark.parametrize(("first", "rows"), [(0, 10), (0, 20), (0, 500), (1000, 80), (1000, 100), (1000, 5000)])
def test_a_value_stuck_through_an_outage_does_not_flatten_those_after_it(stuck, first, rows):
    signal = normal(first + rows + 1000)
    column = 50 + 10 * signal
    column[first : first + rows] = stuck
    assert_follows(scaled(column)[-700:], signal[-700:], 0.15)
    assert_follows(TargetScaler().transform(column)[0][-700:], signal[-700:], 0.15)


def test_outliers_are_counted_and_ordinary_values_are_not():
    column = normal(1000)
    column[[200, 700]] = 1e12, -50
    result, clipped = scaler_for(False).transform(column[:, None], np.ones(1000, bool))
    assert clipped == 2
    assert_allclose(result[[200, 700], 0], [6, -6], atol=0.3)


@pytest.mark.parametrize(("unit", "offset"), [(1, 20), (1, 1e9), (1000, 0), (1e-4, 0), (1e-3, 1)])
def test_a_real_change_of_level_or_unit_is_followed(unit, offset):
    signal = normal(23_000)
    column = np.concatenate([signal[:20_000], signal[20_000:] * unit + offset])
    assert_follows(scaled(column)[21_000:], signal[21_000:])


@pytest.mark.parametrize("first", [300, 1e12])
def test_a_sparse_column_keeps_its_zeros_and_tells_its_other_values_apart(first):
    random = np.random.default_rng(0)
    column = np.where(random.random(20_000) < 0.01, random.uniform(100, 1000, 20_000), 0)
    column[column.nonzero()[0][0]] = first
    result, column = scaled(column)[5000:], column[5000:]
    assert not result[column == 0].any()
    assert np.corrcoef(result[column > 0], column[column > 0])[0, 1] > 0.9
    assert 1 < np.median(result[column > 0]) < 3


def test_a_heavy_tailed_column_keeps_its_detail_among_small_values():
    signal = normal(5000)
    result, signal = scaled(np.exp(2 * signal))[1000:], signal[1000:]
    assert np.corrcoef(result, signal)[0, 1] > 0.95
    assert result[signal < 0].std() > 0.2


def test_a_constant_column_is_zero_until_it_moves():
    signal = normal(2000)
    result = scaled(np.concatenate([np.full(500, 7.0), 7 + signal]))
    assert not result[:500].any()
    assert_follows(result[1500:], signal[1000:])


def test_missing_values_become_zero_and_indicators_stay_as_they_are():
    raw = np.column_stack([normal(200) + 5, np.arange(200) % 2])
    raw[150] = np.nan
    result, _ = scaler_for(False, True).transform(raw, np.ones(200, bool))
    assert result[150, 0] == 0
    assert_array_equal(result[:, 1], np.nan_to_num(raw[:, 1]))


@pytest.mark.parametrize(("share", "values"), [(0.9, [1]), (0.5, [1]), (0.1, [1, 1, 1, 2, 5])])
def test_a_flag_or_count_that_is_absent_when_unset_differs_from_missing(share, values):
    random = np.random.default_rng(0)
    present = random.random(5000) < share
    result = scaled(np.where(present, random.choice(values, 5000), np.nan))
    assert not result[~present].any()
    assert result[1000:][present[1000:]].min() > 0.5


def test_gaps_and_an_outage_leave_a_measurement_centred():
    signal = normal(20_000)
    column = np.where(np.random.default_rng(1).random(20_000) < 0.3, np.nan, signal)
    column[2000:19_000] = np.nan
    seen = (np.arange(20_000) >= 19_000) & ~np.isnan(column)
    assert_follows(scaled(column)[seen], signal[seen], 0.1)


def test_rows_that_do_not_learn_change_nothing_and_are_scaled_alike():
    scaler, rows = scaler_for(False), 1e6 + normal(100, seed=1)[:, None]
    rows[50] = np.nan
    scaled(normal(300), scaler)
    before = frozen_state(scaler)
    result, _ = scaler.transform(rows, np.zeros(100, bool))
    assert frozen_state(scaler) == before
    assert result[0, 0] == scaled(rows, scaler)[0]


def test_a_target_does_not_move_its_own_centre_or_spread():
    targets = normal(100)
    for row in (0, 1, 2, 50):
        other = np.where(np.arange(100) == row, np.nan, targets)
        one, two = (np.array(TargetScaler().transform(column))[:, row] for column in (targets, other))
        assert_array_equal(one[1:], two[1:])
        assert np.isnan(two[0])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.floats(), st.integers(1, 80), st.sampled_from([0, 1e-300, 1, 1e300])), max_size=12),
    st.sets(st.integers(0, 400), max_size=5),
)
def test_any_values_give_bounded_results_that_cuts_and_restores_do_not_change(runs, cuts):
    with np.errstate(all="ignore"):
        column = np.concatenate([[], *(value + noise * normal(count) for value, count, noise in runs)])
    whole, cut, targets, pieces = scaler_for(False), scaler_for(False), TargetScaler(), []
    expected = np.vstack([scaled(column, whole), *TargetScaler().transform(column)])
    for start, stop in pairwise(sorted({0, 1000, *cuts})):
        pieces.append(np.vstack([scaled(column[start:stop], cut), *targets.transform(column[start:stop])]))
        states, cut, targets = (cut.to_state(), targets.to_state()), scaler_for(False), TargetScaler()
        cut.load(states[0])
        targets.load(states[1])
    assert_array_equal(np.hstack(pieces), expected)
    assert frozen_state(cut) == frozen_state(whole)
    assert (np.abs(expected[0]) <= 6).all()
    assert np.isfinite(expected[2:]).all()


def test_rows_of_the_wrong_width_are_refused():
    with pytest.raises(InputError, match="shape"):
        scaler_for(False).transform(np.zeros((3, 2)), np.ones(3, bool))


@pytest.mark.parametrize(("place", "value"), [(KEPT, START_VALUES), (KEPT, -2), (KEPT, 0.5), (VARIANCE, -1)])
def test_a_state_with_impossible_moments_is_refused(place, value):
    state = copy.deepcopy(scaler_for(False).to_state())
    state["moments"][0, place] = value
    with pytest.raises(StateError, match="scaler"):
        scaler_for(False).load(state)


def test_without_extrapolation_a_serial_number_stays_in_the_learned_range_and_other_values_may_leave_it():
    scaler, serial = Scaler(extrapolates=False), np.arange(10_000.0)
    scaler.grow(np.zeros(2, bool))
    scaler.transform(np.column_stack([serial, np.random.default_rng(0).permutation(serial)]), np.ones(10_000, bool))
    (highest, beyond), _ = scaler.transform(np.array([[9999.0, 9999], [12_000, 12_000]]), np.zeros(2, bool))
    assert_allclose(beyond - highest, [0, 2000 / serial.std()], atol=0.01)
