from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from hery_pipelines.codecs.base import CellError, Locale
from hery_pipelines.codecs.types.temporal import Date, DateTime, Duration, Time

read_date, read_duration = Date().parse, partial(Duration().parse, locale=Locale())
UNKNOWN = Locale()
PARIS = Locale(zone=ZoneInfo("Europe/Paris"))
WORKBOOK = Locale(epoch=datetime(1899, 12, 30))


@pytest.mark.parametrize(
    "cell",
    [
        "2020-03-25",
        "2020/3/25",
        "2020.03.25.",
        "2020 03 25",
        "2020年3月25日",
        "20200325",
        "25/03/2020",
        "3-25-2020",
        "25. 3. 2020",
        "25 Mar 2020",
        "25-MAR-2020",
        "25Mar2020",
        "25th of March, 2020",
        "March 25, 2020",
        "Mar. 25th 2020",
        "Wednesday, March 25, 2020",
        "2020-Mar-25",
        *("25. März 2020", "mercredi 25 mars 2020", "25 de marzo de 2020", "25 marca 2020 r.", "25 марта 2020 г."),
        "Wed Mar 25 00:00:00 UTC 2020",
        "2020-03-25 00:00:00",
        "2020-03-25T00:00:00.000Z",
        "3/25/2020 12:00:00 AM",
        datetime(2020, 3, 25),
        43915.0,
    ],
)
def test_every_spelling_of_a_day_reads_as_that_day(cell):
    assert read_date(cell, WORKBOOK) == date(2020, 3, 25)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("25/03/20", "two digits"),
        ("25 Mar 20", "two digits"),
        ("43915", "number, not a date"),
        ("2021-02-29", "not a day"),
        ("13/13/2020", "not a day"),
        ("25 Foo 2020", "names no month"),
        ("Paid 25 March 2020", "not a date"),
        ("Monday, March 25, 2020", "day of the week"),
        ("2020-03-25 14:30", "time of day"),
        ("March 2020", "not a date"),
        ("2020-03", "not a date"),
        (2020.0, "not a date"),
        (True, "not a date"),
    ],
)
def test_doubtful_date_is_rejected_with_its_cause(cell, cause):
    with pytest.raises(CellError, match=cause):
        read_date(cell, WORKBOOK)


def test_day_and_month_that_could_swap_need_an_order():
    with pytest.raises(CellError) as raised:
        read_date("03/04/2020", UNKNOWN)
    assert raised.value.args == (
        "could be 3 April or 4 March.",
        "Set date_order to dmy, mdy or ymd.",
        "ambiguous_value",
    )
    assert read_date("03/04/2020", Locale("mdy")) == date(2020, 3, 4)
    assert read_date("04/04/2020", UNKNOWN) == date(2020, 4, 4)


@pytest.mark.parametrize(
    ("cell", "order", "day"),
    [
        ("25.03.39", None, date(2039, 3, 25)),
        ("3/25/40", None, date(1940, 3, 25)),
        ("25 Mar '99", None, date(1999, 3, 25)),
        ("25/03/20", "dmy", date(2020, 3, 25)),
        ("25/03/20", "ymd", date(2025, 3, 20)),
    ],
)
def test_year_of_two_digits_falls_in_the_hundred_years_from_the_earliest(cell, order, day):
    assert read_date(cell, Locale(order, is_stated=bool(order), earliest_year=1940)) == day


@pytest.mark.parametrize("cell", ["25/03/20", "31/04/24"])
def test_short_date_that_may_begin_with_its_year_needs_an_order(cell):
    with pytest.raises(CellError, match="date_order"):
        read_date(cell, Locale(earliest_year=1940))


def test_date_against_the_stated_order_is_not_turned_round():
    with pytest.raises(CellError, match="order day, month, year"):
        read_date("12/25/2020", Locale("dmy", is_stated=True))


@pytest.mark.parametrize(
    "cell",
    [
        "2020-07-01 14:30",
        "1 July 2020, 2:30 pm",
        "2020-07-01T12:30:00Z",
        "2020-07-01 07:30-05:00",
        "2020-07-01 14:30 CEST",
        "2020-07-01 18:00 GMT+5:30",
    ],
)
def test_moment_is_utc_for_an_aware_column_and_the_files_clock_time_for_a_naive_one(cell):
    aware = DateTime(aware=True).parse(cell, PARIS)
    assert (aware, aware.tzinfo) == (datetime(2020, 7, 1, 12, 30, tzinfo=UTC), UTC)
    assert DateTime(aware=False).parse(cell, PARIS) == datetime(2020, 7, 1, 14, 30)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("2020-03-29 02:30", "went forward"),
        ("2020-10-25 02:30", "went back"),
        ("2020-07-01 10:00 CST", "Paris does not have"),
        ("2020-07-01 10:00:00.1234567", "millionth"),
        ("25/03/2020 14:00-16:00", "span of time"),
        ("25 Mar 2020 9:00-11:00", "span of time"),
        ("2020-03-25 9:00-5:00", "span of time"),
        ("2020-07-01 24:00", "not a time"),
        ("2020-07-01 13:00 PM", "not a time"),
        ("0001-01-01 00:00", "years 1 to 9999"),
    ],
)
def test_doubtful_moment_is_rejected_with_its_cause(cell, cause):
    with pytest.raises(CellError, match=cause):
        DateTime(aware=True).parse(cell, PARIS)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("9:05", time(9, 5)), ("12 a.m.", time(0)), ("12:15:01,5 PM", time(12, 15, 1, 500000)), (0.75, time(18))],
)
def test_time_is_read_from_either_clock_or_a_fraction_of_a_day(cell, expected):
    assert Time(aware=False).parse(cell, UNKNOWN) == expected


def test_offset_of_a_time_is_kept_or_refused_but_never_dropped():
    assert Time(aware=True).parse("9:00+02", UNKNOWN).tzinfo == timezone(timedelta(hours=2))
    with pytest.raises(CellError, match="holds none"):
        Time(aware=False).parse("9:00+02", UNKNOWN)


def test_duration_needs_all_three_parts():
    assert read_duration("-26:30:00.5") == -timedelta(hours=26, minutes=30, milliseconds=500)
    assert read_duration("-1 day, 23:00:00") == -timedelta(hours=1)
    with pytest.raises(CellError):
        read_duration("5:30")
