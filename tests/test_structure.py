"""Rules of the source's structure that `lint-imports` cannot see."""

import ast

import pytest
import sqlalchemy as sa
from places import ROOT

PACKAGE = ROOT / "hery_pipelines"
TYPE_ATTRIBUTES = {"value_type", "stored_type", "effective_type", "value_class", "python_type", "impl", "impl_instance"}
VALUE_CLASSES = {"Decimal", "float", "date", "datetime", "time", "timedelta", "UUID", "Enum"}
COLUMN_TYPES = {
    name for name, each in vars(sa).items() if isinstance(each, type) and issubclass(each, sa.types.TypeEngine)
}


def looks_at_a_type(source):
    """The lines that read a column's or a codec's type, other than to pass it to SQLAlchemy, or test for a class."""
    nodes = list(ast.walk(ast.parse(source)))
    passed_on = [each.value for each in nodes if isinstance(each, ast.keyword) and each.arg == "type_"]
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in {"type", *TYPE_ATTRIBUTES} and node not in passed_on:
            yield node.lineno
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            names = {getattr(each, "attr", getattr(each, "id", None)) for each in ast.walk(node.args[1])}
            if names & (VALUE_CLASSES | COLUMN_TYPES):
                yield node.lineno


def asks_which_database(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node).endswith(("dialect.name", "dialect.driver")):
            yield node.lineno


def findings(rule, *allowed):
    paths = [path for path in PACKAGE.rglob("*.py") if not path.relative_to(PACKAGE).as_posix().startswith(allowed)]
    return [f"{path.relative_to(ROOT)}:{line}" for path in paths for line in rule(path.read_text("utf-8"))]


def test_only_the_codecs_and_the_dialects_look_at_a_type():
    # A format looks at the class of a cell, and knows no field.
    assert findings(looks_at_a_type, "codecs/", "database/dialects/", "formats/") == []


def test_only_the_dialects_ask_which_database_it_is():
    assert findings(asks_which_database, "database/dialects/") == []


@pytest.mark.parametrize(
    ("rule", "source"),
    [
        (looks_at_a_type, "column.type.length"),
        (looks_at_a_type, "field.codec.value_type"),
        (looks_at_a_type, "isinstance(found, sa.Integer | sa.Text)"),
        (looks_at_a_type, "isinstance(value, Decimal)"),
        (asks_which_database, "connection.dialect.name == 'sqlite'"),
    ],
)
def test_rule_notices_a_breach(rule, source):
    assert list(rule(source)) == [1]
