"""A row that is imported is the row that the application's own code would have made."""

import io
import itertools

import pytest
import sqlalchemy as sa
from shop import changes, counts, faults, new_base, schema
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import (
    Session,
    relationship,
    sessionmaker,
    validates,
)
from sqlalchemy.orm.exc import StaleDataError
from user_models import user_model, users

from hery_pipelines import (
    ImportFailedError,
    Lookup,
    Resource,
    import_file,
    resume_import,
    undo_import,
)
from hery_pipelines.resource import mapping_of


def uses_orm(resource):
    return mapping_of(resource).uses_orm(mapping_of(resource).model)


def lower(self, key, value):
    return value.lower()


def no_digits(self, key, value):
    assert not any(map(str.isdigit, value or "")), "a name has no digits"
    return value


def index(mapper, connection, user):
    user.search = user.name.upper()


def test_model_without_code_keeps_the_fast_path():
    model = new_base()

    class Group(model):
        settings = sa.Column(MutableDict.as_mutable(sa.JSON))
        members = relationship("Member", backref="group", cascade="all, delete-orphan")

    class Member(model):
        email = sa.Column(sa.Text)
        group_id = sa.Column(sa.ForeignKey("groups.id"))

    sa.orm.configure_mappers()
    assert not uses_orm(Resource(Member, schema(email=str), key="email"))
    assert not uses_orm(Resource(Group, schema(settings=dict), key=None))


@pytest.mark.parametrize(
    "register",
    [
        lambda model: sa.event.listen(model, "before_insert", index),
        lambda model: sa.event.listen(model, "before_insert", index, once=True),
        lambda model: sa.event.listen(model, "after_update", index, raw=True),
        lambda model: sa.event.listen(model, "before_delete", index),
        lambda model: sa.event.listen(model, "init", lambda *_: None),
        lambda model: sa.event.listen(model.name, "set", lambda *_: None),
        lambda model: sa.event.listen(model.name, "set", lambda *_: None, raw=True, retval=True, include_key=True),
        lambda model: sa.event.listen(model.__base__.__base__, "before_update", index, propagate=True),
    ],
)
def test_listener_is_found_however_and_whenever_it_was_registered(register):
    resource = users(model := user_model())
    assert not uses_orm(resource)
    register(model)
    assert uses_orm(resource)


def test_listener_from_declare_last_runs_and_may_fill_a_required_column(app):
    def declare_last(cls):
        sa.event.listen(cls, "before_insert", index)

    model = user_model(search=sa.Column(sa.Text, nullable=False), __declare_last__=classmethod(declare_last))
    app.load("email,name\na,Ann\n", users(app.create(model)))
    assert app.column(model.search) == ["ANN"]


def test_listener_on_the_session_class_runs(app):
    def stamp(session, *_):
        for user in session.new:
            user.search = "stamped"

    model = app.create(user_model())
    sa.event.listen(Session, "before_flush", stamp)
    try:
        app.load("email\na\n", users(model))
    finally:
        sa.event.remove(Session, "before_flush", stamp)
    assert app.column(model.search) == ["stamped"]


def test_sessionmaker_gets_its_commit_events_around_the_real_commit(app):
    model, factory, seen = app.create(user_model()), sessionmaker(sa.create_engine("sqlite://")), []
    sa.event.listen(factory, "before_commit", lambda session: session.execute(sa.update(model).values(search="x")))
    sa.event.listen(factory, "after_commit", lambda _: seen.append(app.column(model.search)))
    app.load("email\na\nb\nc\n", users(model, orm=factory), batch_size=2, dry_run=True)
    assert seen == []
    app.load("email\na\nb\nc\n", users(model, orm=factory), batch_size=2)
    assert seen == [["x", "x"], ["x", "x", "x"]]


@pytest.mark.parametrize("options", [{}, {"dry_run": True}, {"max_rejected": 5}])
def test_validator_rejects_its_row_and_names_the_cell(app, options):
    resource = users(app.create(user_model(check=validates("name")(no_digits))))
    app.load("email,name\na,Ann\n", resource)
    outcome = app.load("email,name\na,R2\nb,C3\nc,Cy\n", resource, **options)
    assert (counts(outcome), faults(outcome)) == ((1, 0, 0, 2), [(2, "name", "invalid"), (3, "name", "invalid")])
    assert outcome.errors[0].message.startswith('"R2" is not accepted: a name has no digits')


def test_sync_with_a_row_that_the_model_refuses_writes_nothing(app):
    model = app.create(user_model(check=validates("name")(no_digits)))
    assert app.load("email,name\na,Ann\nb,C3\n", users(model), mode="sync").status == "refused"
    assert app.column(model.email) == []


def test_orm_false_writes_in_bulk(app):
    model = app.create(user_model(check=validates("name")(no_digits)))
    assert app.load("email,name\nb,C3\n", users(model, orm=False)).created == 1


def test_listener_that_raises_at_the_flush_costs_its_row_alone(app):
    model = app.create(user_model())
    sa.event.listen(model, "before_insert", lambda _, __, user: int(user.name))
    outcome = app.load("email,name\n" + "".join(f"u{n},{'x' if n == 17 else n}\n" for n in range(30)), users(model))
    assert (outcome.created, faults(outcome)) == (29, [(19, None, "invalid")])


def test_listener_whose_service_is_down_fails_the_import_which_is_resumed(app):
    model, down = app.create(user_model()), ["c"]

    @sa.event.listens_for(model, "after_insert")
    def notify(_, __, user):
        if user.email in down:
            raise ConnectionError("no route")

    with pytest.raises(ImportFailedError) as failure:
        app.load("email\na\nb\nc\n", users(model), batch_size=2)
    down.clear()
    assert resume_import(users(model), failure.value.outcome.id, app.engine).created == 3
    assert app.column(model.email) == ["a", "b", "c"]


def lowering(how, unique=True):
    def init(self, email, name=None):
        self.email, self.name = email.lower(), name

    members = {"setter": {"check": validates("email")(lower)}, "constructor": {"__init__": init}, "flush": {}}[how]
    model = user_model(email=sa.Column(sa.String(40), unique=unique), **members)
    if how == "flush":
        sa.event.listen(model, "before_insert", lambda _, __, user: setattr(user, "email", user.email.lower()))
    return model


@pytest.mark.parametrize("unique", [True, False])
@pytest.mark.parametrize("how", ["setter", "constructor", "flush"])
def test_key_that_the_model_normalises_is_found_again(app, how, unique):
    resource = users(model := app.create(lowering(how, unique)))
    outcome = app.load("email,name\nANN,Ann\nBo,Bo\nAnn,Again\n", resource, batch_size=2)
    assert (counts(outcome), faults(outcome)) == ((2, 0, 0, 1), [(4, "email", "duplicate_key")])
    assert counts(app.load("email,name\nAnn,Ann\nBO,Bob\n", resource)) == (0, 1, 1, 0)
    outcome = app.load("email,name\nAnn,Ann\n", resource, mode="sync", max_deleted=2)
    assert (outcome.deleted, app.column(model.email)) == (1, ["ann"])


def test_key_that_was_stored_before_the_model_had_its_validator_is_found(app):
    resource = users(app.create(lowering("setter")))
    app.sql("insert into users (email) values ('Ann')")
    assert counts(app.load(app.dump(resource), resource)) == (0, 0, 1, 0)


def test_key_that_is_new_each_time_is_refused(app):
    model, numbers = app.create(user_model()), itertools.count()
    sa.event.listen(model, "before_insert", lambda _, __, user: setattr(user, "email", f"k{next(numbers)}"))
    assert (faults(app.load("email\na\n", users(model))), app.column(model.email)) == ([(2, None, "invalid")], [])


def test_value_that_the_model_normalises_is_unchanged_or_listed_as_it_is_stored(app):
    resource = users(app.create(user_model(check=validates("name")(lower))))
    app.load("email,name\na,ANN\nb,BO\n", resource)
    outcome = app.load("email,name\na,ANN\nb,BOB\n", resource)
    assert (counts(outcome), changes(outcome)) == ((0, 1, 1, 0), [("name", "bo", "bob")])


def test_undo_restores_the_whole_row_and_moves_the_version_on(app):
    version = sa.Column(sa.Integer, nullable=False)
    resource = users(model := app.create(user_model(version=version, __mapper_args__={"version_id_col": version})))
    for event in ("before_insert", "before_update"):
        sa.event.listen(model, event, index)
    first, second = app.load("email,name\na,Ann\n", resource), app.load("email,name\na,Anna\n", resource)
    with Session(app.engine, expire_on_commit=False) as session:
        stale = session.scalars(sa.select(model)).one()
        session.commit()
        assert undo_import(resource, second.id, app.engine).restored == 1
        assert app.sql("select name, search, version from users") == [("Ann", "ANN", 3)]
        stale.name = "Overwritten"
        with pytest.raises(StaleDataError):
            session.commit()
    assert undo_import(resource, first.id, app.engine).removed == 1


def test_sync_runs_delete_listeners_and_spares_the_row_that_one_refuses(app):
    resource, deleted = users(model := app.create(user_model())), []

    @sa.event.listens_for(model, "before_delete")
    def check(_, __, user):
        if user.email == "boss":
            raise ValueError("the boss stays")
        deleted.append(user.email)

    app.load("email\na\nboss\nc\n", resource)
    outcome = app.load("email\na\n", resource, mode="sync", max_deleted=2)
    assert (outcome.deleted, app.column(model.email), set(deleted)) == (1, ["a", "boss"], {"c"})
    assert undo_import(resource, outcome.id, app.engine).restored == 1


def test_empty_cell_is_null_though_the_column_has_a_default(app):
    resource = users(model := app.create(user_model(name=sa.Column(sa.Text, default="nobody"))), orm=True)
    app.load("email,name\na,\n", resource)
    app.load("email\nb\n", resource)
    assert app.column(model.name) == [None, "nobody"]


def test_row_that_a_listener_moves_to_another_tenant_is_rejected(app):
    model = app.create(user_model(tenant=sa.Column(sa.Integer)))
    sa.event.listen(model, "before_insert", lambda _, __, user: user.email == "b" and setattr(user, "tenant", 9))
    outcome = app.load("email\na\nb\n", users(model, scope="tenant"), scope={"tenant": 1})
    assert (faults(outcome), app.column(model.tenant)) == ([(3, None, "invalid")], [1])


@pytest.mark.parametrize("dry_run", [False, True])
def test_optional_field_that_the_model_fills_is_not_asked_for(app, dry_run):
    def fill(self, key, email):
        self.name = email if "@" in email else None
        return email

    model = app.create(user_model(name=sa.Column(sa.Text, nullable=False), check=validates("email")(fill)))
    outcome = app.load("email\na@x\nb\n", users(model), dry_run=dry_run)
    assert (outcome.created, faults(outcome)) == (1, [(3, "name", "required")])


@pytest.fixture
def blog(app):
    model = new_base()

    class Tag(model):
        name = sa.Column(sa.String(20), unique=True)
        slug = sa.Column(sa.Text, nullable=False)

        def __init__(self, name):
            super().__init__(name=name, slug=f"/{name}".lower())

        @validates("name")
        def clean(self, key, name):
            if name == "bad":
                raise ValueError("that word is banned")
            return name.replace("_", "-")

    links = sa.Table("links", model.metadata, *(sa.Column(n, sa.ForeignKey(f"{n}s.id")) for n in ("post", "tag")))

    class Post(model):
        title = sa.Column(sa.String(20), unique=True)
        summary = sa.Column(sa.Text)
        topic_id = sa.Column(sa.ForeignKey("tags.id"))
        topic = relationship(Tag)
        tags = relationship(Tag, secondary=links)

    def summarise(_, __, post):
        post.summary = f"{post.topic.name}: {' '.join(sorted(tag.name for tag in post.tags))}"

    for event in ("before_insert", "before_update"):
        sa.event.listen(Post, event, summarise)
    lookups = {"topic": Lookup(Tag.name), "tags": Lookup(Tag.name)}
    return Resource(app.create(Post), schema(title=str, topic=str, tags=list[str]), key="title", lookups=lookups)


def test_listeners_see_the_related_records_and_undo_takes_all_back(app, blog):
    app.load('title,topic,tags\na,New_s,"x, y"\n', blog)
    outcome = app.load('title,topic,tags\na,New-s,"y, z"\nb,New_s,\n', blog)
    assert app.sql("select summary from posts order by id") == [("New-s: y z",), ("New-s: ",)]
    assert app.sql("select slug from tags order by id") == [("/new_s",), ("/x",), ("/y",), ("/z",)]
    assert undo_import(blog, outcome.id, app.engine).conflicts == []
    assert app.text(blog) == 'title,topic,tags\na,New-s,"x, y"\n'
    assert app.sql("select summary from posts") == [("New-s: x y",)]


@pytest.mark.parametrize("dry_run", [False, True])
def test_parent_that_its_model_refuses_rejects_the_row_and_creates_nothing(app, blog, dry_run):
    outcome = app.load("title,topic,tags\na,fine,\nb,other,bad\n", blog, dry_run=dry_run)
    assert (faults(outcome), outcome.related_created) == ([(3, "tags", "invalid")], {"topic": 1})
    assert "banned" in outcome.errors[0].message


def test_build_that_commits_commits_nothing_and_sees_real_ids(app, blog):
    post, seen = blog.model, []

    def build(row, context):
        seen.append(row.topic_id)
        context.session.add(made := post(title=row.title, topic=context.session.get(post.topic.mapper, row.topic_id)))
        context.session.commit()
        if row.title == "b":
            raise ValueError("too late")
        return made

    fields = schema(title=str, topic_id=int)
    resource = Resource(post, fields, key="title", lookups={"topic_id": blog.lookups["topic"]}, build=build)
    outcome = app.load("title,topic\na,news\nb,news\n", resource)
    assert (faults(outcome), app.column(post.summary)) == ([(3, None, "invalid")], ["news: "])
    assert max(seen) < 10


def test_listener_fills_an_empty_cell_whose_column_has_a_default_and_may_find_nothing(app):
    model = app.create(user_model(name=sa.Column(sa.Text, server_default="nobody")))

    @sa.event.listens_for(model, "before_insert")
    def fill(_, connection, user):
        user.name = connection.execute(
            sa.select(sa.literal("filled")).where(sa.literal(user.email) == "a")
        ).scalar_one()

    assert faults(app.load("email,name\na,\nb,\n", users(model))) == [(3, None, "invalid")]
    assert app.column(model.name) == ["filled"]


def test_one_to_one_record_is_not_taken_from_another_row(app):
    model = new_base()

    class Desk(model):
        name = sa.Column(sa.Text)
        clerk = relationship("Clerk", back_populates="desk", uselist=False)

    class Clerk(model):
        code = sa.Column(sa.String(9), unique=True)
        desk_id = sa.Column(sa.ForeignKey("desks.id"), unique=True)
        desk = relationship(Desk, back_populates="clerk")

    clerks = Resource(
        app.create(Clerk), schema(code=str, desk=str), key="code", lookups={"desk": Lookup(Desk.name)}, orm=True
    )
    assert faults(app.load("code,desk\na,D1\nb,D1\n", clerks)) == [(3, "desk", "constraint")]
    assert app.text(clerks) == "code,desk\na,D1\n"


def test_listeners_of_the_callers_session_run_with_its_info(app):
    model, factory = app.create(user_model()), sessionmaker(app.engine, info={"who": "ann"})
    sa.event.listen(factory, "transient_to_pending", lambda session, user: setattr(user, "search", session.info["who"]))
    with factory.begin() as session:
        import_file(users(model), io.BytesIO(b"email\na\n"), session)
    assert app.column(model.search) == ["ann"]
