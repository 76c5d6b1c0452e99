"""`hery check`, where the database is not as the models say."""

import json

import pytest
import sqlalchemy as sa
from firm import schema, table
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, validates

from hery_pipelines import Lookup, Resource
from hery_pipelines.database.check import check_resource


def findings(app, resource):
    with app.engine.connect() as connection:
        return [(each.level, each.message) for each in check_resource(connection, resource)]


def parts(*columns):
    code = sa.Column("code", sa.String(10), unique=True)
    return table(sa.MetaData(), "parts", code, *columns)


def test_command_passes_a_fitting_database_and_fails_one_that_lacks_a_column(firm, hery):
    assert "add an index on payslips (person_id)." in hery("check").stdout
    firm.sql("create index by_person on payslips (person_id)")
    fitting = hery("check")
    assert fitting.exit_code == 0
    assert fitting.stdout == f"Database: {firm.engine.url}\nChecked staff: 0 errors, 0 warnings.\n"
    firm.sql("alter table staff rename column name to full_name")
    drifted = hery("check", "--json")
    message = 'The table "staff" has no column "name". Run your migrations, or mend the model.'
    assert drifted.exit_code == 1
    assert json.loads(drifted.stdout)["findings"] == [{"level": "error", "resource": "staff", "message": message}]


@pytest.mark.parametrize(
    ("declared", "live", "level", "message"),
    [
        (sa.String(40), sa.Column("v", sa.String(20)), "warning", "is VARCHAR(40) in the model and VARCHAR(20) in"),
        (sa.Integer, sa.Column("v", sa.Text), "warning", '"v" is INTEGER in the model and TEXT in the database.'),
        (sa.Numeric(9, 4), sa.Column("v", sa.Numeric(9, 2)), "warning", "NUMERIC(9, 4) in the model and NUMERIC(9, 2)"),
        (sa.Text, sa.Column("v", sa.Text, nullable=False), "warning", '"v" takes null in the model but not in the'),
    ],
)
def test_column_that_differs_is_named(app, declared, live, level, message):
    parts(live._copy()).create(app.engine)
    (finding,) = findings(app, Resource(parts(sa.Column("v", declared)), schema(code=str, v=str), key="code"))
    assert finding[0] == level
    assert message in finding[1]


def test_required_column_that_the_model_lacks_is_an_error(app):
    parts(sa.Column("weight", sa.Integer, nullable=False)).create(app.engine)
    assert findings(app, Resource(parts(), schema(code=str), key="code")) == [
        ("error", 'The database\'s column "parts.weight" must have a value, and the model does not have it. Add it.')
    ]


def test_parent_that_could_not_be_created_is_an_error_and_missing_indexes_are_warnings(app):
    app.sql("create table kinds (id integer primary key, name text, rank integer not null)")
    app.sql("create table parts (id integer primary key, code varchar(10), kind_id integer)")
    own = parts(sa.Column("kind_id", sa.ForeignKey("kinds.id")))
    kinds = table(own.metadata, "kinds", sa.Column("name", sa.Text))
    resource = Resource(own, schema(code=str, kind=str), key="code", lookups={"kind": Lookup(kinds.c.name)})
    # On PostgreSQL these ids have no sequence, though the model counts on one.
    unfilled = ["parts.id", "kinds.id", "kinds.rank"] if app.engine.name == "postgresql" else ["kinds.rank"]
    found = findings(app, resource)
    assert [message.split('"')[1] for level, message in found if level == "error"] == unfilled
    assert [message.split(".")[0] for level, message in found if level == "warning"] == [
        "The key has no unique index",
        "kinds",
    ]


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_choice_that_the_databases_enum_lacks_is_named(app):
    parts(sa.Column("v", sa.Enum("new", name="state"))).create(app.engine)
    resource = Resource(parts(sa.Column("v", sa.Enum("new", "used", name="state"))), schema(code=str), key="code")
    assert findings(app, resource) == [("warning", '"v" takes used in the model but not in the database.')]


def test_model_code_that_orm_false_skips_is_named(app):
    class Base(DeclarativeBase):
        pass

    class Part(Base):
        __tablename__ = "parts"
        code: Mapped[str] = mapped_column(primary_key=True)

        @validates("code")
        def upper(self, _, code):
            return code.upper()

    sa.event.listen(Part, "before_insert", lambda *_: None)
    Base.metadata.create_all(app.engine)
    assert findings(app, Resource(Part, schema(code=str), key="code")) == []
    ((level, message),) = findings(app, Resource(Part, schema(code=str), key="code", orm=False))
    assert (level, message.split(".")[0]) == (
        "warning",
        "Part has a listener for before_insert and @validates for code",
    )


def test_parents_that_could_be_in_no_scope_are_named(app):
    own = parts(sa.Column("tenant", sa.Integer), sa.Column("kind_id", sa.ForeignKey("kinds.id")))
    kinds = table(own.metadata, "kinds", sa.Column("name", sa.Text, index=True), sa.Column("tenant", sa.Integer))
    own.metadata.create_all(app.engine)
    lookups = {"kind": Lookup(kinds.c.name)}
    ((level, message),) = findings(
        app, Resource(own, schema(code=str, kind=str), key="code", scope="tenant", lookups=lookups)
    )
    assert (level, message.partition(",")[0]) == ("warning", "kinds.tenant takes null")
