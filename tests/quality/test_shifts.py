"""Which changes in a field are named, and which are not."""

import numpy as np
import pytest

from streamlearn.quality.segments import MOST_VALUES
from streamlearn.quality.shifts import named
from streamlearn.quality.verdict import shift_sentence
from tests.support.monitored import CITIES, DAY_S, figures_of, monitored, run, shifts_in

RANDOM = np.random.default_rng(0)
CALM = 9000


@pytest.fixture(autouse=True)
def _seeded():
    RANDOM.bit_generator.state = np.random.PCG64(0).state


def ordinary(count):
    return {
        "amount": RANDOM.lognormal(3, 1, count).round(2),
        "kelvin": RANDOM.normal(290, 5, count).round(1),
        "rare": np.where(RANDOM.random(count) < 0.1, RANDOM.normal(size=count), np.nan),
        "channel": RANDOM.choice(["web", "app", "shop"], count).astype(object),
        "city": RANDOM.choice(CITIES, count),
    }


@pytest.mark.parametrize("seconds_apart", [None, 0.01, 100], ids=["no times", "first week", "later"])
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("amount", lambda values: values * 100),
        ("amount", lambda values: values / 1000),
        ("kelvin", lambda values: values - 273),
        ("amount", lambda values: values * np.nan),
        ("rare", lambda values: values * np.nan),
        ("channel", lambda values: np.where(np.arange(len(values)) % 2, "kiosk", values)),
    ],
)
def test_a_change_is_named_within_a_thousand_events(field, change, seconds_apart):
    columns = ordinary(CALM + 1000)
    columns[field][CALM:] = change(columns[field][CALM:])
    (shift,) = shifts_in(columns, seconds_apart and seconds_apart * np.arange(CALM + 1000), ("city",))
    assert (shift.field, shift.segment, shift.is_over) == (field, None, False)
    assert shift.is_missing == all(value != value for value in columns[field][CALM:])
    assert abs(shift.first_event - CALM) < 600


def test_a_fault_in_one_segment_is_named_there_each_time_that_it_happens():
    columns, times = ordinary(48_000), np.arange(48_000) * DAY_S / 2000
    columns["amount"][(columns["city"] == "Accra") & np.isin(times // DAY_S, (10, 20))] *= 100
    shifts = sorted(shifts_in(columns, times, ("city", "channel")), key=lambda shift: shift.first_event)
    assert [(shift.field, shift.segment, shift.is_over) for shift in shifts] == [
        ("amount", ("city", "Accra"), True)
    ] * 2
    assert [round(shift.first_event / 2000) for shift in shifts] == [10, 20]
    assert all(shift.after > 20 * shift.before for shift in shifts)


@pytest.mark.parametrize(("first_day", "again_on"), [(5, 12), (10, 11), (10, 17)])
def test_a_fault_that_comes_back_as_a_rhythm_would_and_then_stays_is_named(first_day, again_on):
    days = np.arange(2000 * (again_on + 4)) / 2000
    columns = ordinary(len(days))
    columns["amount"][((days > first_day) & (days < first_day + 0.3)) | (days > again_on)] *= 100
    latest = max(shifts_in(columns, days * DAY_S), key=lambda shift: shift.first_event)
    assert (round(latest.first_event / 2000), latest.is_over) == (again_on, False)


def test_the_month_is_no_change_but_a_second_value_beside_the_only_one_is():
    days = np.arange(40_000) / 400
    currency = np.where((days > 90) & (RANDOM.random(40_000) < 0.5), "USD", "EUR")
    shifts = shifts_in({"month": 1 + days // 30, "week": days // 7, "currency": currency}, days * DAY_S)
    assert [shift.field for shift in shifts] == ["currency"]


def test_a_gradual_rollout_does_not_take_the_past_along():
    columns = ordinary(30_000)
    columns["amount"][RANDOM.random(30_000) < (np.arange(30_000) - 26_000) / 4000] *= 100
    assert [shift.field for shift in shifts_in(columns)] == ["amount"]


@pytest.mark.parametrize(("a_day", "days", "first_day"), [(500, 40, 0), (2000, 22, 3.4), (5000, 15, 5.9)])
def test_rhythms_and_counters_are_no_change(a_day, days, first_day):
    count = a_day * days
    times = (first_day + np.arange(count) / a_day) * DAY_S
    hour, weekday = times // 3600 % 24, times // DAY_S % 7
    is_weekend = weekday >= 5
    columns = ordinary(count) | {
        "hour": hour,
        "weekday": np.array(list("MTWHFSU"))[weekday.astype(int)],
        "basket": RANDOM.lognormal(3 + 0.8 * np.sin(2 * np.pi * times / DAY_S) + is_weekend, 0.5),
        "load": RANDOM.normal(size=count) + 4 * (hour < 6),
        "quote": np.where(is_weekend, np.nan, RANDOM.normal(size=count)),
        "offer": np.where(is_weekend & (RANDOM.random(count) < 0.6), "weekend", RANDOM.choice(["a", "b"], count)),
        "number": 1000.0 + np.arange(count),
        "meter": RANDOM.random(count).cumsum(),
    }
    assert shifts_in(columns, times, ("city",)) == []


def test_the_lines_of_one_large_order_are_no_change():
    columns, times = ordinary(20_000), np.arange(20_000) * 60.0
    columns["channel"][15_000:15_300] = "wholesale"
    times[14_900:15_400] = times[15_000]
    assert shifts_in(columns, times) == []


def test_a_change_that_lasts_for_days_becomes_the_past():
    columns = ordinary(20_000)
    columns["amount"][10_000:] *= 100
    (shift,) = shifts_in(columns, np.arange(20_000) * DAY_S / 1000)
    assert shift.is_over
    assert "now counts as usual" in shift_sentence(shift)
    assert 14_000 < shift.last_event < 14_500


def test_fields_are_named_by_how_much_the_model_relied_on_them_before_they_went():
    values = RANDOM.normal(size=(16_000, 3)).round(3).tolist()
    events = [
        {"features": {"big": x, "small": y, "noise": z} if at < 6000 else {"other": x}, "label": 3 * x + y}
        for at, (x, y, z) in enumerate(values)
    ]
    shard = run(monitored("regression", (), None, learner="auto"), events)
    assert [shift.field for shift in named(shard.monitor.shifts(shard.model))] == ["big", "small"]


def test_the_commonest_values_have_segments_and_the_rest_are_pooled():
    shops = [*(f"once-{at}" for at in range(200)), *(f"shop-{at}" for at in RANDOM.zipf(1.4, 6000))]
    shops += ["(other)", "x" * 500, None, 7, 1.5] * 100
    events = [{"features": {"shop": shop, "x": at % 5}, "label": at % 2} for at, shop in enumerate(shops)]
    segments = figures_of(run(monitored(segments=("shop",), compare=None), events))["segments"]["shop"]
    assert len(segments) == MOST_VALUES + 1
    assert list(segments)[:2] == ["shop-1", "shop-2"]
    assert {"'(other)'", "x" * 100, "(missing)", "7", "1.5"} < segments.keys()
    assert sum(scores["labels"] for scores in segments.values()) == len(events)
    assert 0 <= shops.count("shop-1") - segments["shop-1"]["labels"] < 15
