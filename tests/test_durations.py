from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloader.backoff import Backoff
from reloader.durations import LONGEST, brief_duration, format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("30d", 2592000),
        ("45", 45),
        (" 1H 5 M ", 3900),
        ("1H", 3600),
        ("30S", 30),
        ("5M30S", 330),
        ("250MS", 0.25),
        ("250ms", 0.25),
        ("0", 0),
    ],
)
def test_parse(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "s", "-5s", "1h30", "1,5h", "5 minutes", "1e3", "nan", "1y", "36501d", "9" * 9999]
)
def test_refuse(text):
    with pytest.raises(ValueError, match=r"write it like|the limit is"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["6M", " +6 M ", "6M15d", "6M12H"])
def test_a_capital_m_that_may_be_months_is_refused_with_both_readings(text):
    with pytest.raises(ValueError, match="months or minutes; write 180d for months, or 6m for minutes"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["0s", "45s", "1.5s", "250ms", "10m0s", "1h30m0s", "48h0m0s"])
def test_format_is_gos(text):
    assert format_duration(parse_duration(text)) == text


@given(st.timedeltas(timedelta(0), LONGEST))
def test_every_duration_survives_a_round_trip(duration):
    assert parse_duration(format_duration(duration)) == duration
    assert parse_duration(brief_duration(duration)) == duration


@pytest.mark.parametrize("text", ["0s", "1.5s", "0.25s", "1m40s", "1h30m", "90d", "1d12h"])
def test_a_message_has_a_duration_as_a_person_would_type_it(text):
    assert brief_duration(parse_duration(text)) == text


@given(st.text("0123456789.+- dhmsnu\u00b5\u0661"))
def test_any_text_is_read_or_refused(text):
    try:
        assert timedelta(0) <= parse_duration(text) <= LONGEST
    except ValueError as error:
        assert "; " in str(error)


@pytest.mark.parametrize(("period", "cap"), [(300, 20), (2, 2), (0.1, 0.1)])
def test_backoff_is_jittered_and_capped_by_the_period_or_20_seconds(period, cap):
    backoff = Backoff(timedelta(seconds=period))
    delays = [backoff.next() for _ in range(40)]

    assert delays[0] <= 0.25
    assert all(cap / 2 <= delay <= cap for delay in delays[10:])
    assert len(set(delays)) == 40
    assert all(backoff.next(in_outage=is_down) <= 2 for is_down in [True] * 10 + [False])
    assert backoff.next(retry_after=60, in_outage=True) >= 60
