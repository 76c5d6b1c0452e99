"""What a mapped class says beyond its table is heeded, or else the declaration is refused."""

import uuid

import pytest
import sqlalchemy as sa
from firm import schema, table
from shop import counts
from sqlalchemy import orm
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from hery_pipelines import DeclarationError, Lookup, Resource
from hery_pipelines.database.check import check_resource


@pytest.fixture
def base():
    class Base(orm.DeclarativeBase):
        id: Mapped[int] = mapped_column(primary_key=True)
        name: Mapped[str] = mapped_column(unique=True)

    return Base


def links(base, name, **more):
    ids = (sa.Column(f"{each}_id", sa.ForeignKey(f"{each}s.id")) for each in ("team", "user"))
    return sa.Table(name, base.metadata, *ids, *(sa.Column(*each) for each in more.items()))


def test_rows_and_new_parents_get_their_classs_discriminator(app, base):
    class User(base):
        __tablename__ = "users"
        kind: Mapped[str] = mapped_column(server_default="admin")
        __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "user"}  # noqa: RUF012

    class Admin(User):
        __mapper_args__ = {"polymorphic_identity": "admin"}  # noqa: RUF012

    class Team(base):
        __tablename__ = "teams"
        lead_id: Mapped[int] = mapped_column(sa.ForeignKey("users.id"))

    base.metadata.create_all(app.engine)
    app.load("name,kind\nann,\nbob,admin\n", Resource(User, schema(name=str, kind=str | None), key="name"))
    teams = Resource(Team, schema(name=str, lead=str), key="name", lookups={"lead": Lookup(User.name)})
    app.load("name,lead\nt,cy\n", teams)
    assert dict(app.sql("select name, kind from users")) == {"ann": "user", "bob": "admin", "cy": "user"}


def test_dataclasss_default_factories_fill_their_columns(app):
    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Item(Base):
        __tablename__ = "items"
        sku: Mapped[str] = mapped_column(unique=True)
        id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default_factory=uuid.uuid4)
        low: Mapped[int | None] = mapped_column(default_factory=lambda: 6)
        high: Mapped[int] = mapped_column(default_factory=lambda: 8, server_default="0")

    Base.metadata.create_all(app.engine)
    items = Resource(Item, schema(sku=str), key="sku")
    assert counts(app.load("sku\na\nb\n", items)) == (2, 0, 0, 0)
    assert app.sql("select low, high from items") == [(6, 8)] * 2
    with app.engine.connect() as connection:
        assert check_resource(connection, items) == []


def test_default_that_reads_its_row_finds_none_for_an_unset_column(app):
    def shown(context):
        row = context.get_current_parameters()
        return row["nick"] or row["name"]

    columns = sa.Column("name", sa.Text), sa.Column("nick", sa.Text), sa.Column("shown", sa.Text, default=shown)
    (users := table(sa.MetaData(), "users", *columns)).create(app.engine)
    app.load("name\nann\n", Resource(users, schema(name=str), key=None))
    assert app.column(users.c.shown) == ["ann"]


@pytest.mark.parametrize("default", ["default", "server_default"])
def test_blank_part_of_a_key_is_looked_for_under_its_default(app, default):
    locale = sa.Column("locale", sa.Text, nullable=False, **{default: "en"})
    (texts := table(sa.MetaData(), "texts", sa.Column("code", sa.Text), locale)).create(app.engine)
    resource = Resource(texts, schema(code=str, locale=str | None), key=("code", "locale"))
    assert [counts(app.load("code,locale\nhi,\n", resource)) for _ in range(2)] == [(1, 0, 0, 0), (0, 0, 1, 0)]
    assert app.sql("select * from texts") == [(1, "hi", "en")]


@pytest.fixture
def teams(base):
    members = links(base, "members", role=sa.Text)

    class User(base):
        __tablename__ = "users"
        is_gone: Mapped[bool | None]
        team_id: Mapped[int | None] = mapped_column(sa.ForeignKey("teams.id", use_alter=True))

        @hybrid_property
        def greeting(self):
            return "Dear " + self.name

    class Team(base):
        __tablename__ = "teams"
        founder_id: Mapped[int | None] = mapped_column(sa.ForeignKey("users.id"))
        founder = relationship(
            User, primaryjoin=lambda: sa.and_(Team.founder_id == User.id, User.is_gone.is_(None)), viewonly=True
        )
        guests = relationship(
            User,
            members,
            primaryjoin=lambda: sa.and_(Team.id == members.c.team_id, members.c.role == "guest"),
            viewonly=True,
        )
        everyone = relationship(User, members, viewonly=True)
        staff = relationship(User, foreign_keys=User.team_id, viewonly=True)
        mascot = relationship(User, foreign_keys=User.team_id, uselist=False, viewonly=True)

    def declare(target="name", via=None, **fields):
        lookups = dict.fromkeys(fields, Lookup(getattr(User, target), via=via))
        return Resource(Team, schema(name=str, **fields), key="name", lookups=lookups)

    return declare


@pytest.mark.parametrize(
    "declared, message",
    [
        ({"founder": str}, '"founder" is filtered by users.is_gone'),
        ({"guests": list[str]}, '"guests" is filtered by members.role'),
        ({"staff": list[str]}, '"staff" needs one table that links teams to users'),
        ({"mascot": str}, '"mascot" needs one foreign key to users'),
        ({"everyone": list[str], "all": list[str]}, "More than one list fills members"),
        ({"maker": str, "target": "greeting"}, '"maker" must be given a column'),
    ],
)
def test_lookup_that_would_write_where_the_model_does_not_mean_is_refused(teams, declared, message):
    with pytest.raises(DeclarationError, match=message):
        teams(**declared)


def test_via_says_that_the_unfiltered_relation_is_meant(app, base, teams):
    base.metadata.create_all(app.engine)
    app.load("name,founder\nt,ann\n", teams(founder=str, via="founder_id"))
    app.load("name,everyone\nt,ann\n", teams(everyone=list[str]))
    assert app.sql("select founder_id, user_id from teams, members") == [(1, 1)]


def test_editing_a_list_leaves_the_links_that_no_export_shows(app, base):
    class User(base):
        __tablename__ = "users"
        tenant: Mapped[int | None]

    class Team(base):
        __tablename__ = "teams"
        tenant: Mapped[int]
        users = relationship(User, links(base, "members"))

    base.metadata.create_all(app.engine)
    with orm.Session(app.engine) as session, session.begin():
        session.add(Team(name="t", tenant=7, users=[User(name="shared"), User(name="old", tenant=7)]))
    lookups = {"users": Lookup(User.name)}
    resource = Resource(Team, schema(name=str, users=list[str]), key="name", scope="tenant", lookups=lookups)
    app.load("name,users\nt,new\n", resource, scope={"tenant": 7})
    assert app.sql("select name from members join users on id = user_id order by 1") == [("new",), ("shared",)]


def test_field_that_is_named_after_a_synonym_is_stored_in_its_column(app, base):
    class User(base):
        __tablename__ = "users"
        job_status: Mapped[str | None]
        status = orm.synonym("job_status")

    base.metadata.create_all(app.engine)
    resource = Resource(User, schema(name=str, status=str, password=str), key="name", prepare=lambda _: {})
    app.load("name,status,password\na,busy,x\n", resource)
    assert app.column(User.job_status) == ["busy"]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"], indirect=True)
def test_key_that_is_unique_only_among_live_rows_gets_a_warning_of_the_others(app):
    users = table(sa.MetaData(), "users", sa.Column("email", sa.Text), sa.Column("gone", sa.Date))
    users.create(app.engine)
    app.sql("create unique index live on users (email) where gone is null")
    (warning,) = app.load("email\na\n", Resource(users, schema(email=str), key="email")).warnings
    assert "name the column that marks them in soft_delete" in warning


def test_flag_as_a_scope_keeps_an_import_off_the_soft_deleted_rows(app):
    users = table(sa.MetaData(), "users", sa.Column("email", sa.Text), sa.Column("gone", sa.Boolean))
    users.create(app.engine)
    app.sql(users.insert().values(email="a", gone=True))
    resource = Resource(users, schema(email=str), key="email", scope="gone")
    loads = [app.load("email\na\n", resource, mode="sync", scope={"gone": flag}) for flag in (False, "false")]
    assert (list(map(counts, loads)), app.column(users.c.gone)) == ([(1, 0, 0, 0), (0, 0, 1, 0)], [True, False])
