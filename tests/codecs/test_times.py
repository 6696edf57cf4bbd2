import pytest

from streamlearn.codecs.times import parse_time_ms
from streamlearn.errors import InputError

NOON_MS = 1_700_049_600_000


@pytest.mark.parametrize(
    ("written", "time_ms"),
    [
        *[(NOON_MS * 1_000_000 // divisor, NOON_MS) for divisor in (1, 10**3, 10**6, 10**9)],
        ("1700049600.5", NOON_MS + 500),
        ("2023-11-15 12:00", NOON_MS),
        ("2023-11-15T13:00:00+01:00", NOON_MS),
        ("9999-12-31", 253_402_214_400_000),
    ],
)
def test_each_way_of_writing_a_time_gives_its_milliseconds(written, time_ms):
    assert parse_time_ms(written) == time_ms


@pytest.mark.parametrize("written", ["noon", "nan", True, [], 1e300])
def test_what_is_no_time_is_refused(written):
    with pytest.raises(InputError, match="not an epoch time"):
        parse_time_ms(written)
