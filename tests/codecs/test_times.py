import pytest

from streamlearn.errors import InputError
from streamlearn.values.record_time import parse_time_ms

NOON_MS = 1_700_049_600_000


@pytest.mark.parametrize(
    ("written", "time_ms"),
    [
        *[(NOON_MS * 1_000_000 // divisor, NOON_MS) for divisor in (1, 10**3, 10**6, 10**9)],
        ("1700049600.5", NOON_MS + 500),
        ("2023-11-15 12:00", NOON_MS),
        ("2023-11-15T13:00:00+01:00", NOON_MS),
        *[(spell(digits), NOON_MS) for digits in (202311151200, 20231115120000) for spell in (int, str, float)],
        *[(spell(20231115), NOON_MS - 12 * 3_600_000) for spell in (int, str, float)],
        (20231115120000123, NOON_MS + 123),
        ("2023-11-15 12:00:00.250 UTC", NOON_MS + 250),
        ("20231115120000Z", NOON_MS),
        ("20231115130000+0100", NOON_MS),
        ("20231115120000 UTC", NOON_MS),
        ("20231115120000.25", NOON_MS + 250),
        ("20231115 12:00", NOON_MS),
        ("20231115T130000+0100[Europe/Paris]", NOON_MS),
        ("2023-11-15 UTC", NOON_MS - 12 * 3_600_000),
        ("2023-11-15-12:00", NOON_MS),
        ("2023-11-15+01:00", NOON_MS - 13 * 3_600_000),
        ("2023-11-15t12:00:00z", NOON_MS),
        ("2023-11-15T13:00:00+01:00[Europe/Paris]", NOON_MS),
        ("2023-11-15T12:00Z[UTC]", NOON_MS),
        ("2023-11-15T12:00:00Z[Europe/Paris]", NOON_MS),
        ("2023-11-15T13:00:00+01:00[Europe/Paris][u-ca=gregory]", NOON_MS),
        ("2023-11-15 07:00:00 America/New_York", NOON_MS),
        ("2023-11-15T09:00:00[America/Argentina/Buenos_Aires]", NOON_MS),
        ("2023-11-15 13:00:00 +0100 CET", NOON_MS),
        ("2023-11-15 17:30:00 UTC+5:30", NOON_MS),
        ("Wed, 15 Nov 2023 12:00:00 GMT", NOON_MS),
        ("Wed Nov 15 2023 13:00:00 GMT+0100 (Central European Standard Time)", NOON_MS),
        ("Wed Nov 15 12:00:00 UTC 2023", NOON_MS),
        ("15/Nov/2023:05:00:00 -0700", NOON_MS),
        ("2023/11/15 12:00 PM", NOON_MS),
        ("15.11.2023 12:00", NOON_MS),
        ("9999-12-31", 253_402_214_400_000),
    ],
)
def test_each_way_of_writing_a_time_gives_its_milliseconds(written, time_ms):
    assert parse_time_ms(written) == time_ms


@pytest.mark.parametrize("written", ["noon", "12:00", "2023-02-30", "2023-11-15 12:00 +25:00", "nan", True, [], 1e300])
def test_what_is_no_time_is_refused(written):
    with pytest.raises(InputError, match="not an epoch time"):
        parse_time_ms(written)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("01/02/2024", "the day or the month first"),
        ("13/02/2024 10:00", "the day or the month first"),
        ("2024-01-31 12:00:00 CST", "give an offset"),
        ("2024-01-31T12:00:00[Mars/Olympus]", "give an offset"),
        (20240230, "starts like a date"),
        ("20240131250000", "starts like a date"),
    ],
)
def test_what_is_ambiguous_gets_a_message(written, message):
    with pytest.raises(InputError, match=message):
        parse_time_ms(written)
