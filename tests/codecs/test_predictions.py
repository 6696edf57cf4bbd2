"""Predictions are written as a JSON library would write them, to the byte."""

import math
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from streamlearn.codecs.json.predictions import encode_predictions
from streamlearn.records import Predictions


class Events(SimpleNamespace):
    def __len__(self):
        return len(self.ids)


def written(scores, ids=None, values=None, whole=0, probabilities=None, classes=()):
    """What is written, and what msgspec writes for the same."""
    count = len(scores)
    ids, values, numbers = ids or ["a"] * count, values or [1] * count, np.full(count, whole, np.int64)
    columns = np.arange(count), values, np.array(scores, np.float64), numbers, probabilities, classes
    predictions, same = Predictions(*columns, generation=whole), {"step": whole, "generation": whole}
    expected = [
        {"id": id_, "prediction": value, "score": score, **same, "partition": whole >> 32, "offset": whole}
        for id_, value, score in zip(ids, values, scores, strict=True)
    ]
    for record, row in zip(expected, [] if probabilities is None else probabilities.tolist(), strict=False):
        if isinstance(row, list):
            record["probabilities"] = {name: p for name, p in zip(classes, row, strict=True) if not math.isnan(p)}
        else:
            record["probability"] = row
    events = Events(ids=ids, partitions=(numbers >> 32).astype(np.int32), offsets=numbers)
    return encode_predictions(events, predictions), list(map(msgspec.json.encode, expected))


def test_floats_have_the_fewest_digits_that_read_back_the_same():
    draw = np.random.default_rng(0)
    edges = [2.0**power for power in range(-1074, 1024)] + [float(f"1e{power}") for power in range(-323, 309)]
    edges += [math.nextafter(edge, side) for edge in edges for side in (0, math.inf)]
    edges += [0.0, -0.0, math.nan, math.inf, -math.inf, 1.7976931348623157e308, *(n * 5e-324 for n in range(200))]
    any_bits = draw.integers(-(2**63), 2**63, 50_000).view(np.float64)
    usual = draw.normal(size=50_000) * 10.0 ** draw.integers(-8, 20, 50_000)
    ours, theirs = written([*edges, *any_bits.tolist(), *usual.tolist(), *usual.round(2).tolist()])
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []


def test_integers_of_every_length_are_written():
    for whole in (-(2**63), -1, 2**63 - 1, *(10**power + off for power in range(19) for off in (-1, 0))):
        ours, theirs = written([0.5], whole=whole)
        assert ours == theirs


@pytest.mark.parametrize(
    "probabilities",
    [None, np.array([0.25, 1e-30, 1.0]), np.array([[math.nan] * 2, [1.0, math.nan], [0.25, 0.75]]), np.empty((3, 0))],
    ids=["none", "binary", "multiclass", "no-class-yet"],
)
def test_ids_labels_and_classes_stay_text(probabilities):
    classes = ('a"\n', "é") if np.shape(probabilities) == (3, 2) else ()
    ours, theirs = written([0.0] * 3, ['\n",' * 300, None, -7], [None, "é\n", 1.5], 3, probabilities, classes)
    assert ours == theirs


def test_the_longest_numbers_fit_the_room_that_is_made():
    longest = -2.2250738585072014e-308
    ours, theirs = written(
        [longest] * 500, None, None, -(2**63), np.full((500, 40), longest), tuple(map(str, range(40)))
    )
    assert ours == theirs


def test_a_batch_without_predictions_writes_nothing():
    assert written([]) == ([], [])
