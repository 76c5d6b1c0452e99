"""A field's type and its column's limits, through a whole import."""

import enum
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
import sqlalchemy as sa
from pydantic import AfterValidator, AwareDatetime, BaseModel, EmailStr, Field, HttpUrl, SecretStr
from shop import Shop, counts, faults
from sqlalchemy.dialects import postgresql

from hery_pipelines import DeclarationError

ID = uuid.UUID("123e4567-e89b-12d3-a456-426614174000")


class Size(enum.Enum):
    SMALL = "s"
    EXTRA_LARGE = "xl"


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Point(BaseModel):
    x: int


class Cents(sa.TypeDecorator):
    impl, cache_ok = sa.SmallInteger, True

    def process_bind_param(self, value, dialect):
        return None if value is None else int(value * 100)

    def process_result_value(self, value, dialect):
        return None if value is None else Decimal(value) / 100


def file_of(*cells):
    return "k,v\n" + "".join('{},"{}"\n'.format(n, cell.replace('"', '""')) for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("column_type", "annotation", "cell", "stored"),
    [
        (sa.Text, str, "007", "007"),
        (sa.Text, str, "NA", "NA"),
        (sa.Text, str, "\\N\ta\\.", "\\N\ta\\."),
        (sa.Text, HttpUrl, "https://example.com/a", "https://example.com/a"),
        (sa.Text, SecretStr, "hush", "hush"),
        (sa.Text, Size, "XL", "xl"),
        (sa.Text, Literal["a", "A"], "A", "A"),
        (sa.Text, uuid.UUID, ID.hex.upper(), str(ID)),
        (sa.Text, int | str, "007", "007"),
        (sa.Enum(Size), Size, "extra large", Size.EXTRA_LARGE),
        (sa.Enum(Size), str, "s", Size.SMALL),
        (sa.Enum("on", "off", name="switch"), str, "ON", "on"),
        (sa.Integer, Rank, "high", 2),
        (sa.Integer, bool, "yes", 1),
        (sa.Integer, Any, "1 000", 1000),
        (sa.Boolean, bool, "FALSCH", False),
        (sa.Uuid, uuid.UUID, f"{{{ID}}}", ID),
        (sa.Uuid(as_uuid=False), str, ID.hex, str(ID)),
        (sa.Numeric(6, 2), float, "19.99", Decimal("19.99")),
        (sa.Numeric(6, 2), Decimal, "1.5000", Decimal("1.50")),
        (sa.Numeric(6, 2, asdecimal=False), Decimal, "0.1", 0.1),
        (sa.Float, Decimal, "0.1", 0.1),
        (sa.DateTime, date, "2020-03-25", datetime(2020, 3, 25)),
        (sa.DateTime, AwareDatetime, "2020-03-25 12:00+02:00", datetime(2020, 3, 25, 10)),
        (sa.Time, time, "2:30 pm", time(14, 30)),
        (sa.JSON, dict, '{"a": [1, true, null]}', {"a": [1, True, None]}),
        (sa.JSON, Point, '{"x": "3"}', {"x": 3}),
        (sa.JSON, list[date], '["2020-03-25"]', ["2020-03-25"]),
        (sa.LargeBinary, bytes, "\\x00ff", b"\0\xff"),
        (Cents, Decimal, "12.34", Decimal("12.34")),
    ],
)
def test_cell_is_stored_as_its_column_takes_it_and_is_unchanged_the_second_time(
    shop, column_type, annotation, cell, stored
):
    resource, column = shop.one_column(column_type, annotation | None)
    assert shop.load(file_of(cell, ""), resource).errors == []
    assert shop.column(column) == [stored, None]
    assert shop.sql(sa.select(column.table.c.k).where(column.is_(sa.null()))) == [("1",)]
    assert counts(shop.load(file_of(cell, ""), resource)) == (0, 0, 2, 0)


@pytest.mark.parametrize(
    ("column_type", "annotation", "cell", "message"),
    [
        (sa.String(3), str, "abcd", '"abcd" has 4 characters, and this column holds 3. Shorten it.'),
        (sa.Text, str, "a\0b", '"a\\x00b" holds a character that cannot be stored, such as NUL. Type the cell again.'),
        (sa.SmallInteger, int, "40000", '"40000" is outside what this column holds, which is -32,768 to 32,767.'),
        (sa.BigInteger, int, str(2**63), "is outside what this column holds"),
        (sa.Integer, float, "1.5", '"1.5" is not a whole number.'),
        (
            sa.Numeric(6, 2),
            Decimal,
            "1.2345",
            "has more than the 2 decimal places that this column keeps. Round it, or set rounding.",
        ),
        (sa.Numeric(6, 2), Decimal, "1." + "0" * 40 + "1", "more than the 2 decimal places"),
        (sa.Numeric(6, 2), Decimal, "10000", "is too large. This column holds 4 digits before the decimal mark."),
        (sa.Date, datetime, "2020-03-25 10:00", "has a time of day"),
        (sa.Enum(Size), Size, "m", '"m" is not one of the choices. Use s or xl.'),
        (sa.Text, Literal["ab", "AB"], "Ab", "is not one of the choices"),
        (sa.Boolean, bool, "2", "is neither yes nor no"),
        (sa.Uuid, uuid.UUID, "12", "is not a UUID"),
        (sa.JSON, dict, "{'a': 1}", "is not JSON"),
        (sa.JSON, dict, '{"a": 1, "a": 2}', "has one name twice"),
        (sa.JSON, dict, '{"a": NaN}', "cannot keep exactly"),
        (sa.JSON, Point, '{"x": "many"}', "is not accepted at x"),
        (Cents, Decimal, "400", "is outside what this column holds"),
        (sa.Text, Annotated[str, Field(min_length=3)], "ab", '"ab" is too short. Use at least 3 characters.'),
        (sa.Integer, Annotated[int, Field(gt=0)], "0", '"0" is too low. It must be above 0.'),
        (sa.Text, EmailStr, "nobody", '"nobody" is not an email address.'),
        (sa.Text, Annotated[SecretStr, Field(min_length=9)], "hush", "This value is too short."),
        (sa.Text, Annotated[str, AfterValidator(lambda text: text[5])], "ab", "broke one of the application's checks"),
    ],
)
def test_value_that_does_not_fit_is_rejected_in_plain_words(shop, column_type, annotation, cell, message):
    resource, column = shop.one_column(column_type, annotation | None)
    outcome = shop.load(file_of(cell, ""), resource)
    assert faults(outcome) == [(2, "v", "invalid")]
    assert message in outcome.errors[0].message
    assert shop.column(column) == [None]


def test_aware_column_is_given_utc(shop):
    resource, column = shop.one_column(sa.DateTime(timezone=True), datetime | None)
    shop.load(file_of("2020-07-01 14:30"), resource, timezone="Europe/Paris")
    (stored,) = shop.column(column)
    assert stored.replace(tzinfo=stored.tzinfo or UTC) == datetime(2020, 7, 1, 12, 30, tzinfo=UTC)
    assert shop.load(file_of("2020-07-01T12:30Z"), resource).unchanged == 1


def test_json_true_is_a_change_from_one(shop):
    resource, column = shop.one_column(sa.JSON, dict | None)
    shop.load(file_of('{"a": 1, "b": 2}', '{"a": 1, "b": 2}'), resource)
    assert counts(shop.load(file_of('{"a": true, "b": 2}', '{"b": 2, "a": 1}'), resource)) == (0, 1, 1, 0)
    assert shop.column(column)[0]["a"] is True


@pytest.mark.parametrize("column_type", [sa.Numeric(), sa.Numeric(45, 25)], ids=str)
def test_postgresql_keeps_every_digit_of_a_long_decimal(postgres, column_type):
    resource, column = (shop := Shop(postgres)).one_column(column_type, Decimal | None)
    shop.load(file_of(long := "12345678901234567890.1234567890123456789012345"), resource)
    assert shop.column(column) == [Decimal(long)]


def test_decimal_that_sqlite_would_round_is_rejected(sqlite):
    resource, _ = (shop := Shop(sqlite)).one_column(sa.Numeric(30, 2), Decimal | None)
    assert faults(shop.load(file_of("12345678901234567.89", "1234567890123.45"), resource)) == [(2, "v", "invalid")]


@pytest.mark.parametrize(
    ("column_type", "annotation", "kept", "altered"),
    [
        (sa.REAL, float, "0.1", "16777217"),
        (postgresql.TIMESTAMP(precision=0), datetime, "2020-01-01 10:00:01", "2020-01-01 10:00:01.5"),
        (sa.ARRAY(sa.Numeric(4, 1)), list[Decimal], "[1.5]", "[1.55]"),
        (sa.ARRAY(sa.String(2)), list[str], '["ab"]', '["abc"]'),
    ],
)
def test_value_that_postgresql_would_round_or_cut_is_rejected(postgres, column_type, annotation, kept, altered):
    resource, _ = (shop := Shop(postgres)).one_column(column_type, annotation | None)
    assert faults(shop.load(file_of(kept, altered), resource)) == [(3, "v", "invalid")]
    assert shop.load(file_of(kept), resource).unchanged == 1


def test_column_that_is_narrower_in_the_database_than_in_the_model_is_not_rounded_to(postgres):
    resource, column = (shop := Shop(postgres)).one_column(sa.Numeric(9, 4), Decimal | None)
    shop.sql(f"alter table {column.table.name} alter v type numeric(9, 2)")
    assert faults(shop.load(file_of("1.2345"), resource)) == [(2, "v", "invalid")]


def test_postgresql_types_that_the_engine_does_not_know_pass_as_text(postgres):
    resource, column = (shop := Shop(postgres)).one_column(postgresql.MACADDR, str | None)
    outcome = shop.load(file_of("08:00:2b:01:02:03", "nonsense"), resource)
    assert faults(outcome) == [(3, None, "constraint")]
    assert shop.column(column) == ["08:00:2b:01:02:03"]


def test_update_is_not_cut_to_the_models_length(postgres):
    resource, column = (shop := Shop(postgres)).one_column(sa.CHAR(), str | None)
    shop.sql(f"alter table {column.table.name} alter v type char(3)")
    shop.load(file_of("abc"), resource)
    shop.load(file_of("xyz"), resource)
    assert shop.column(column) == ["xyz"]


def test_aware_default_for_a_column_without_a_zone_is_stored_as_the_application_stores_it(postgres):
    berlin = sa.create_engine(
        postgres.url, poolclass=sa.NullPool, connect_args={"options": "-c timezone=Europe/Berlin"}
    )
    resource, column = (shop := Shop(berlin)).one_column(sa.DateTime, datetime | None)
    column.table.append_column(sa.Column("made", sa.DateTime, default=lambda: datetime(2020, 1, 1, 12, tzinfo=UTC)))
    shop.sql(f"alter table {column.table.name} add made timestamp")
    shop.sql(column.table.insert().values(k="theirs"))
    shop.load(file_of(""), resource)
    assert shop.column(column.table.c.made) == [datetime(2020, 1, 1, 13)] * 2


@pytest.mark.parametrize("plain", [False, True])
def test_column_whose_variant_for_postgresql_has_another_zone_setting_stops_the_import(postgres, plain):
    varying = sa.DateTime(timezone=plain).with_variant(sa.DateTime(timezone=not plain), "postgresql")
    resource, _ = (shop := Shop(postgres)).one_column(varying, datetime | None)
    with pytest.raises(DeclarationError, match="its times would shift"):
        shop.load(file_of("2020-01-01T13:00Z"), resource)


def test_column_whose_zone_the_model_and_the_database_disagree_on_stops_the_import(postgres):
    resource, column = (shop := Shop(postgres)).one_column(sa.DateTime, datetime | None)
    shop.sql(f"alter table {column.table.name} alter v type timestamptz")
    with pytest.raises(DeclarationError, match=r"DateTime\(timezone=True\)"):
        shop.load(file_of("2020-01-01T13:00Z"), resource)


def test_timezone_does_not_shift_a_default_that_the_schema_makes(shop):
    default = Field(default_factory=lambda: datetime(2020, 6, 1, 10))
    resource, _ = shop.one_column(sa.DateTime(timezone=True), datetime, default)
    shop.load("k,v\na,\nb,2020-06-01 12:00\n", resource, timezone="Europe/Berlin")
    assert shop.dump(resource).splitlines()[1:] == [b"a,2020-06-01 10:00:00+00:00", b"b,2020-06-01 10:00:00+00:00"]


def test_text_field_over_a_date_column_goes_by_the_files_dates(shop):
    resource, column = shop.one_column(sa.Date, str | None)
    shop.load("k,v\na,03/04/2020\nb,25/04/2020\n", resource)
    assert shop.column(column) == [date(2020, 4, 3), date(2020, 4, 25)]
