"""Rows go through the model's constructor and setters, or through `build`."""

import itertools
from dataclasses import field

import pytest
import sqlalchemy as sa
from pydantic import SecretStr
from shop import changes, counts, new_base, schema
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    MappedAsDataclass,
    mapped_column,
    relationship,
)
from user_models import OPTIONAL, user_model, users

from hery_pipelines import (
    DeclarationError,
    ExportError,
    Lookup,
    Resource,
)


def test_constructor_runs_once_for_a_row(app):
    numbers = itertools.count(1)

    def init(self, email, name=None):
        self.email, self.name, self.search = email, name, str(next(numbers))

    model = app.create(user_model(__init__=init))
    app.load("email\na\nb\n", users(model))
    assert app.column(model.search) == ["1", "2"]


def test_dataclass_model_runs_post_init_and_keeps_a_plain_foreign_key(app):
    class Base(MappedAsDataclass, DeclarativeBase):
        pass

    class Node(Base):
        __tablename__ = "nodes"
        id: Mapped[int] = mapped_column(primary_key=True, init=False)
        code: Mapped[str] = mapped_column(sa.String(9), unique=True)
        upper: Mapped[str] = mapped_column(sa.Text, init=False)
        parent_id: Mapped[int | None] = mapped_column(sa.ForeignKey("nodes.id"), default=None)
        parent: Mapped["Node | None"] = relationship(default=None, remote_side="Node.id")
        notes: list = field(default_factory=list)

        def __post_init__(self):
            self.upper = self.code.upper()

    fields = schema(code=str, parent_id=(int | None, None))
    nodes = Resource(app.create(Node), fields, key="code", lookups={"parent_id": Lookup(Node.code)})
    assert app.load("code,parent\nb,a\na,\n", nodes).errors == []
    assert app.sql("select nodes.upper, parent_id from nodes order by id") == [
        ("A", None),
        ("B", 1),
    ]


@pytest.fixture
def account(app):
    class Account(new_base()):
        _login = sa.Column("login", sa.String(20), unique=True)
        cents = sa.Column(sa.Integer)
        digest = sa.Column(sa.Text)

        @hybrid_property
        def login(self):
            return self._login

        @login.setter
        def login(self, value):
            self._login = value.lower()

        @property
        def euros(self):
            return self.cents and self.cents / 100

        @euros.setter
        def euros(self, value):
            self.cents = value and round(value * 100)

        password = property(None, lambda self, value: setattr(self, "digest", value[::-1]))
        phrase = property(lambda self: self.digest, lambda self, value: setattr(self, "digest", f"#{value}"))

    return app.create(Account)


def test_fields_go_through_setters_and_come_back_through_getters(app, account):
    fields = schema(login=str, euros=(float | None, None), password=(SecretStr | None, None))
    resource = Resource(account, fields, key="login")
    app.load("login,euros,password\nAnn,1.10,abc\nBo,2,xyz\n", resource)
    assert app.text(resource) == "login,euros\nann,1.1\nbo,2\n"
    assert counts(app.load("login,euros,password\nANN,1.10,abc\nBo,2,\n", resource)) == (0, 0, 2, 0)
    outcome = app.load("login,euros,password\nAnn,1.25,\nBo,2,new\n", resource)
    assert changes(outcome) == [("euros", "1.1", "1.25"), ("password", "***", "***")]
    assert app.sql("select cents, digest from accounts order by id") == [(125, "cba"), (200, "wen")]


def test_property_that_works_one_way_is_not_exported(app, account):
    app.load("login,phrase\na,x\n", resource := Resource(account, schema(login=str, phrase=str), key="login"))
    with pytest.raises(ExportError, match="one way"):
        app.dump(resource)


def test_constructor_takes_an_input_only_field_and_a_stored_row_says_that_it_passed_it_over(app):
    def init(self, email, password):
        self.email, self.search = email, password[::-1]

    resource = Resource(app.create(user_model(__init__=init)), schema(email=str, password=str), key="email")
    app.load("email,password\na,abc\n", resource)
    outcome = app.load("email,password\na,xyz\n", resource)
    assert (outcome.unchanged, app.sql("select search from users")) == (1, [("cba",)])
    assert outcome.warnings == ["password is used only for new rows, and was passed over in stored ones."]


def test_constructor_that_needs_more_than_the_fields_needs_build(app):
    def init(self, session, **values):
        assert session.get_bind().name == app.engine.name
        self.email, self.search = values["email"], str(session.scalar(sa.select(sa.func.count(type(self).id))))

    model = app.create(user_model(__init__=init))
    with pytest.raises(DeclarationError, match=r"needs session.*build"):
        users(model)
    resource = users(model, build=lambda row, context: model(context.session, **row.model_dump()))
    assert app.load("email,name\na,Ann\nb,Bo\n", resource, dry_run=True).created == 2
    app.load("email,name\na,Ann\nb,Bo\n", resource)
    assert app.sql("select email, name, search from users order by id") == [("a", "Ann", "0"), ("b", "Bo", "1")]


@pytest.mark.parametrize("how", ["constructor", "build", "committing build"])
def test_value_that_is_converted_for_a_new_row_is_never_stored_raw(app, how):
    def init(self, email, name=None):
        self.email, self.name = email, f"#{name}"

    def build(row, context):
        user = model(email=row.email, name=f"#{row.name}")
        if how == "committing build":
            context.session.add(user)
            context.session.commit()
            context.session.refresh(user)
        return user

    model = app.create(user_model(__init__=init) if how == "constructor" else user_model())
    resource = users(model) if how == "constructor" else users(model, build=build)
    assert app.load("email,name\na,x\nb,y\n", resource, max_rejected=0).created == 2
    assert counts(app.load("email,name\na,x\nb,z\n", resource)) == (0, 1, 1, 0)
    assert app.column(model.name) == ["#x", "#z"]


def test_value_that_the_constructor_drops_stays_dropped(app):
    def init(self, email, **_):
        self.email = email

    model = app.create(user_model(__init__=init, name=sa.Column(sa.Text, default="guest")))
    app.load("email,name\na,admin\n", users(model))
    assert app.column(model.name) == ["guest"]


def test_prepare_does_not_hash_the_stored_hash(app):
    model = app.create(user_model())
    fields = schema(email=str, name=OPTIONAL, search=OPTIONAL)
    resource = Resource(model, fields, key="email", prepare=lambda row: {"search": f"#{row.search}"})
    app.load("email,search\na,x\n", resource)
    assert changes(app.load("email,name\na,Ann\n", resource)) == [("name", None, "Ann")]
