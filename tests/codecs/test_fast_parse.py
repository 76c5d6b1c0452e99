"""Whatever is done to a whole column at once gives what cell by cell would."""

import pickle
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from hery_pipelines.codecs.base import FileLocale, Locale
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.parsing import ColumnParser
from hery_pipelines.codecs.types.numeric import ExactDecimal, Float, Integer
from hery_pipelines.codecs.types.temporal import Date, DateTime
from hery_pipelines.importing.batch import Columns
from hery_pipelines.importing.parse.locale_inference import LocaleEvidence
from hery_pipelines.mapping.fields import Field

NUMBERS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-"]),
    st.sampled_from(["", "0", "1", "12", "123", "1234", "9" * 16]),
    st.sampled_from(["", "", ".234", ",234", ".234.567", ",234,567"]),
    st.sampled_from(["", "", ".5", ",5", ".50", ",50", ".5000", "e2"]),
)
PARTS = st.sampled_from(["0", "1", "02", "12", "13", "30", "32"])
DATES = (
    st.builds("{1}{0}{2}{0}{3}".format, st.sampled_from("/.-"), PARTS, PARTS, st.sampled_from(["2020", "20", "0000"]))
    | st.builds(
        "2020-{:0>2}-{:0>2}{}".format, PARTS, PARTS, st.sampled_from(["", " 24:00:00", "T23:59:60", " 01:02:03.5"])
    )
    | st.just("")
)
SHEET_CELLS = st.lists(
    st.floats() | st.integers(-(10**16), 10**16).map(float) | st.just(""), min_size=1, max_size=3
) | st.lists(
    st.datetimes() | st.dates().map(lambda day: datetime(day.year, day.month, day.day)), min_size=1, max_size=3
)
LOCALES = st.builds(
    Locale, st.sampled_from([None, "dmy", "mdy"]), st.sampled_from([None, ".", ","]), st.booleans(), st.booleans()
).filter(lambda each: not each.is_stated or (each.date_order and each.decimal_mark))
COLUMNS = st.tuples(
    st.sampled_from([Integer(), ExactDecimal(), Float()]), st.lists(NUMBERS, max_size=3) | SHEET_CELLS
) | st.tuples(st.sampled_from([Date(), DateTime()]), st.lists(DATES, max_size=3) | SHEET_CELLS)


@settings(max_examples=1500)
@given(COLUMNS, LOCALES)
def test_column_is_read_as_its_cells_would_be(column, locale):
    kind, cells = column
    reader = ColumnParser(kind, locale)
    (quick, quick_problems), (slow, slow_problems) = reader.parse(cells), reader.parse_each(cells)
    assert repr(quick) == repr(slow)
    assert {n: each.args for n, each in quick_problems.items()} == {n: each.args for n, each in slow_problems.items()}


@settings(max_examples=400)
@given(
    st.tuples(st.just("decimal"), st.lists(NUMBERS, max_size=6))
    | st.tuples(st.just("date"), st.lists(DATES, max_size=6))
)
def test_evidence_misses_no_cell_that_proves_or_needs_a_reading(column):
    kind, cells = column
    evidence = LocaleEvidence([Field(name="v", heading="v", codec=Codec(Date() if kind == "date" else ExactDecimal()))])
    for cell in cells:
        evidence.gather({"v": [cell]})
    notation, warnings = evidence.infer(None, None, ",", FileLocale())
    readings = list(map((Date() if kind == "date" else ExactDecimal()).interpretations, cells))
    proved = {next(iter(each)) for each in readings if len(each) == 1}
    settled = proved.pop() if len(proved) == 1 else None
    assert (notation.date_order if kind == "date" else notation.marks.get("v")) == settled
    is_presumed = kind == "date" and any(map(Date().is_presumed, cells))
    is_ambiguous = is_presumed or any(len(set(each.values())) > 1 for each in readings)
    assert bool(warnings) == (settled is not None and is_ambiguous)


KINDS = [
    st.text("a\0\\", max_size=2),
    st.integers(),
    st.booleans(),
    st.floats(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Europe/Paris")])).map(
        lambda each: each.replace(fold=0)
    ),
    st.uuids(),
]


@settings(max_examples=400)
@given(st.one_of(*(st.lists(st.none() | kind, max_size=3) for kind in [*KINDS, st.one_of(KINDS)])))
def test_column_comes_back_from_disk_exactly(values):
    once = pickle.loads(pickle.dumps(Columns({"v": values})))
    assert repr(list(pickle.loads(pickle.dumps(once))["v"])) == repr(list(once["v"])) == repr(values)
