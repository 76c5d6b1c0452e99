"""Schemas as an API has them: with fields to leave out or rename, nested records and input-only fields."""

import io
import uuid

import pytest
import sqlalchemy as sa
from pydantic import UUID4, BaseModel, SecretStr, model_validator
from shop import changes, counts, faults, new_base, schema
from sqlalchemy.orm import relationship

from hery_pipelines import DeclarationError, ImportOptions, Lookup, Resource, import_file, undo_import
from hery_pipelines.ledger.folder import ImportFolder

Model = new_base()
OPTIONAL = (str | None, None)


class HexId(sa.TypeDecorator):
    impl, cache_ok = sa.String(32), True

    def process_bind_param(self, value, dialect):
        return value and uuid.UUID(str(value)).hex

    def process_result_value(self, value, dialect):
        return value and uuid.UUID(value)


class Team(Model):
    id = sa.Column(HexId, primary_key=True, default=uuid.uuid4)
    name = sa.Column(sa.String(20), unique=True)
    size = sa.Column(sa.Integer, default=3)


class Player(Model):
    code = sa.Column(sa.String(9), unique=True)
    name = sa.Column(sa.Text)
    digest = sa.Column(sa.Text)
    user_metadata = sa.Column("metadata", sa.Text)
    team_id = sa.Column(sa.ForeignKey("teams.id"))
    team = relationship(Team, backref="players")
    rivals = relationship(Team, secondary="rivalries")


sa.Table("rivalries", Model.metadata, *(sa.Column(name, sa.ForeignKey(f"{name}s.id")) for name in ("player", "team")))


class TeamRead(BaseModel):
    id: UUID4
    name: str
    size: int


@pytest.fixture
def club(app):
    app.create(Player)
    return app


def test_excluded_field_is_never_read_or_written_and_a_renamed_one_is(club):
    class PlayerIn(schema(code=str, metadata=OPTIONAL, name=(str, "unseen"), aliases=(list[dict], []))):
        @model_validator(mode="after")
        def sees_the_default(self):
            assert self.name == "unseen"
            return self

    arguments = {"exclude": {"name", "aliases"}, "attributes": {"metadata": "user_metadata"}}
    players = Resource(Player, PlayerIn, key="code", **arguments)
    assert club.load("code,name\na,Ann\n", players).status == "refused"
    club.load("code,metadata\na,x\n", players)
    assert changes(club.load("code,metadata\na,y\n", players)) == [("metadata", "x", "y")]
    assert (club.text(players), club.column(Player.name)) == ("code,metadata\na,y\n", [None])


@pytest.mark.parametrize(
    ("model", "fields", "arguments", "message"),
    [
        (Team, {"players": (list[str], [])}, {"prepare": dict}, "relationship of Team.*exclude"),
        (Player, {"metadata": OPTIONAL}, {"prepare": dict}, "attribute of Player.*attributes"),
        (Player, {"extra": str}, {"exclude": "extra"}, "requires it"),
        (Player, {}, {"exclude": "nome"}, 'Did you mean "name"'),
        (Player, {"extra": str}, {"attributes": {"extra": "digset"}, "prepare": dict}, 'Did you mean "digest"'),
        (Player.__table__, {}, {"orm": True}, "need a model"),
        (Player, {}, {"orm": False, "build": print}, "Remove orm=False"),
    ],
)
def test_declaration_that_cannot_work_names_its_remedy(model, fields, arguments, message):
    sa.orm.configure_mappers()
    with pytest.raises(DeclarationError, match=message):
        Resource(model, schema(name=str, **fields), key="name", **arguments)


@pytest.mark.parametrize("annotation", [UUID4, str])
def test_placeholder_has_the_type_of_the_id(club, annotation):
    players = Resource(Player, schema(code=str, team_id=annotation), key="code", lookups={"team_id": Lookup(Team.name)})
    assert club.load("code,team\na,Red\n", players).errors == []
    assert counts(club.load("code,team\na,Blue\nb,Red\n", players)) == (1, 1, 0, 0)


@pytest.mark.parametrize("target", [Team.name, Team.__table__.c.name])
def test_nested_models_are_made_from_the_stored_records(club, target):
    class PlayerIn(schema(code=str, name=OPTIONAL, team=TeamRead, rivals=(list[TeamRead], []))):
        @model_validator(mode="after")
        def fits(self):
            assert all(each.size == self.team.size for each in self.rivals), "the sizes differ"
            return self

    players = Resource(Player, PlayerIn, key="code", lookups={"team": Lookup(target), "rivals": Lookup(target)})
    club.sql(sa.insert(Team).values(name="Big", size=11))
    outcome = club.load('code,team,rivals\na,Red,"Blue, Green"\nb,Red,big\nc,big,\n', players)
    assert (outcome.created, faults(outcome)) == (2, [(3, None, "invalid")])
    assert counts(club.load(club.dump(players), players)) == (0, 0, 2, 0)
    assert counts(club.load("code,name\na,Ann\n", players, mode="update")) == (0, 1, 0, 0)
    assert faults(club.load("code,team\na,Big\n", players)) == [(2, None, "invalid")]


def test_prepare_gets_the_context_only_if_it_asks(club):
    def noting(row, context):
        return {"name": repr((context.requested_by, context.dry_run, dict(context.scope), context.session))}

    fields, options = schema(code=str), ImportOptions(scope={"digest": 7})
    for code, prepare in ((b"a", noting), (b"b", lambda row, other="own": {"name": other})):
        players = Resource(Player, fields, key="code", scope="digest", prepare=prepare)
        import_file(players, io.BytesIO(b"code\n" + code), club.engine, options, requested_by="ann")
    assert club.column(Player.name) == ["('ann', False, {'digest': '7'}, None)", "own"]


def test_input_only_cell_updates_where_the_result_differs(club):
    def prepare(row):
        return {"name": f"{row.first} {row.last}"} if row.first else {}

    players = Resource(Player, schema(code=str, first=OPTIONAL, last=OPTIONAL), key="code", prepare=prepare)
    club.load("code,first,last\na,Ann,Lee\nb,Bo,Ito\nc,Cy,Roe\n", players)
    outcome = club.load("code,first,last\na,Ann,Park\nb,Bo,Ito\nc,,\n", players)
    assert (counts(outcome), changes(outcome)) == ((0, 1, 2, 0), [("name", "Ann Lee", "Ann Park")])
    assert ImportFolder(outcome.id).upload.exists()
    undo_import(players, outcome.id, club.engine)
    assert club.column(Player.name) == ["Ann Lee", "Bo Ito", "Cy Roe"]


@pytest.mark.parametrize(("name", "annotation"), [("password", str), ("word", SecretStr)])
def test_change_that_follows_from_a_secret_is_hidden_and_the_upload_is_deleted(club, name, annotation):
    def prepare(row):
        secret = getattr(row, name)
        return {"digest": (secret if annotation is str else secret.get_secret_value())[::-1]}

    players = Resource(Player, schema(code=str, **{name: annotation}), key="code", prepare=prepare)
    club.load(f"code,{name}\na,abc\n", players)
    outcome = club.load(f"code,{name}\na,xyz\n", players)
    assert (changes(outcome), club.column(Player.digest)) == ([("digest", "***", "***")], ["zyx"])
    assert not any(b"xyz" in each.read_bytes() for each in ImportFolder(outcome.id).path.iterdir())


def test_field_for_the_record_of_the_scope_is_filled_from_the_scope(club):
    club.sql(sa.insert(Team).values(id=(red := uuid.uuid4()), name="Red"))
    fields = schema(code=str, team=TeamRead)
    players = Resource(
        Player, fields, key="code", scope="team_id", prepare=lambda row: {"name": row.team.name}, orm=True
    )
    club.load("code\na\n", players, scope={"team_id": red})
    club.sql("update players set digest = 'x'")
    renaming = Resource(Player, schema(code=str, digest=str), key="code", scope="team_id", orm=True)
    assert club.load("code,digest\na,y\n", renaming, scope={"team_id": red.hex}).updated == 1
    assert (club.column(Player.name), club.text(players, scope={"team_id": red})) == (["Red"], "code\na\n")
