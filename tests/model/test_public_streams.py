"""A gate on `auto`'s accuracy: its error over the best peer's on a few public streams, by the benchmarks' method."""

import pytest

from benchmarks.accuracy import accuracy, company

pytestmark = pytest.mark.usefixtures("data_dir")


@pytest.mark.parametrize(("name", "most"), [("amazon-access", 0.99), ("house-sales", 0.99), ("sms-spam", 0.51)])
def test_on_ids_text_and_late_labels(name, most):
    assert company(only=[name])["streams"][name]["ratio"] < most


@pytest.mark.parametrize(("name", "most"), [("california", 1.02), ("magic", 1.0), ("insects-gradual", 0.43)])
def test_against_a_retrained_lightgbm(name, most):
    assert accuracy(only=[name])["streams"][name]["ratio_to_lightgbm"] < most
