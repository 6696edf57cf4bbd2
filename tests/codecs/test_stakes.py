"""An event's weight and value, on both of the decoder's paths."""

import json
import math

import numpy as np
import pytest

from streamlearn.errors import ConfigError
from streamlearn.kafka.record_formats import RecordFormats
from tests.support.events import messages_of
from tests.support.foreign import config_with

LAYOUTS = {
    "beside the features": (
        {"weight": "w", "value": "features.amount"},
        lambda w, amount: {"w": w, "features": {"x": 1, "amount": amount}},
    ),
    "among the features": (
        {"weight": "features.w", "value": "features.amount"},
        lambda w, amount: {"features": {"x": 1, "w": w, "amount": amount}},
    ),
    "flat": ({"features": ".", "weight": "w", "value": "amount"}, lambda w, amount: {"x": 1, "w": w, "amount": amount}),
}
WEIGHTS = [(2.5, 2.5), (10, 10), ("1,000", 1000), (0, 0), (None, 1), (math.nan, 1), (1e9, 1e9), (True, 1)]
BAD_WEIGHTS = [-1, 1e9 + 1, 10**400, math.inf, "heavy", "", [1], {"a": 1}]
VALUES = [(12.5, 12.5), (-3, 3), ("$1,200.50", 1200.5), (0, 0), (None, math.nan), ("free", math.nan), (1e30, math.nan)]


def decoded(layout, pairs, path):
    events, record_of = LAYOUTS[layout]
    decoder = RecordFormats(config_with(records={"events": events})).decoder
    messages = messages_of(
        [json.dumps({"id": at, "label": 1} | record_of(*pair)).encode() for at, pair in enumerate(pairs)]
    )
    found = getattr(decoder, path)(messages)
    ((_, batch),) = found.parts
    return batch, found.dead_letters


@pytest.mark.parametrize("path", ["decode", "decode_each"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_weight_is_no_feature_and_a_bad_one_costs_only_the_label(layout, path):
    batch, letters = decoded(layout, [(weight, 1) for weight in [*(given for given, _ in WEIGHTS), *BAD_WEIGHTS]], path)
    assert batch.weights.tolist() == [read for _, read in WEIGHTS] + [0] * len(BAD_WEIGHTS)
    assert batch.labels == [1] * len(WEIGHTS) + [None] * len(BAD_WEIGHTS)
    assert sorted(batch.features.names) == ["amount", "x"]
    assert [(letter.reason, dict(letter.headers)) for letter in letters] == [
        ("invalid_weight", {"streamlearn-predicted": b"true"})
    ] * len(BAD_WEIGHTS)


@pytest.mark.parametrize("path", ["decode", "decode_each"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_value_stays_a_feature_and_a_bad_one_costs_nothing(layout, path):
    batch, letters = decoded(layout, [(1, given) for given, _ in VALUES], path)
    assert np.array_equal(batch.values, [read for _, read in VALUES], equal_nan=True)
    assert batch.features.numbers[0, batch.features.names.index("amount")] == 12.5
    assert not letters


@pytest.mark.parametrize(
    "events", [{"weight": "label"}, {"value": "label"}, {"weight": "w", "value": "w"}, {"weight": "."}]
)
def test_a_path_with_two_meanings_is_refused(events):
    with pytest.raises(ConfigError, match=r"records\.events\.(weight|value) (and|can't)"):
        config_with(records={"events": events})
