"""A firm with a tree of staff, and ways to break an import off and to see whole tables."""

import io

import pytest
import sqlalchemy as sa
from pydantic import BaseModel, create_model
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from hery_pipelines import ImportFailedError, ImportOptions, Lookup, Resource, import_file


class Base(DeclarativeBase):
    pass


class Team(Base):
    __tablename__ = "teams"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)


class Skill(Base):
    __tablename__ = "skills"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)


staff_skills = sa.Table(
    "staff_skills",
    Base.metadata,
    sa.Column("person_id", sa.ForeignKey("staff.id"), primary_key=True),
    sa.Column("skill_id", sa.ForeignKey("skills.id"), primary_key=True),
    sa.Column("level", sa.Integer, default=1),
)


class Person(Base):
    __tablename__ = "staff"
    __table_args__ = (sa.CheckConstraint("age < 150", name="mortal"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    age: Mapped[int | None]
    desk: Mapped[str | None] = mapped_column(unique=True)
    team_id: Mapped[int | None] = mapped_column(sa.ForeignKey("teams.id"))
    boss_id: Mapped[int | None] = mapped_column(sa.ForeignKey("staff.id", ondelete="CASCADE"), index=True)
    skills: Mapped[list[Skill]] = relationship(secondary=staff_skills)


class Payslip(Base):
    __tablename__ = "payslips"
    id: Mapped[int] = mapped_column(primary_key=True)
    person_id: Mapped[int] = mapped_column(sa.ForeignKey("staff.id", ondelete="CASCADE"))


class PersonIn(BaseModel):
    code: str
    name: str | None = None
    age: int | None = None
    desk: str | None = None
    team: str | None = None
    boss: str | None = None
    skills: list[str] = []


LOOKUPS = {"team": Lookup(Team.name), "boss": Lookup(Person.code, create=False), "skills": Lookup(Skill.name)}
staff = Resource(Person, PersonIn, key="code", lookups=LOOKUPS)

BOSSES = "select one.code, boss.code from staff one left join staff boss on boss.id = one.boss_id order by one.code"


def schema(**fields):
    """A field that takes None is optional."""
    return create_model("Row", **{k: (v, None if "None" in str(v) else ...) for k, v in fields.items()})


def table(metadata, name, *parts, **keywords):
    """With the primary key `id`."""
    return sa.Table(name, metadata, sa.Column("id", sa.Integer, primary_key=True), *parts, **keywords)


def contents(app, metadata=Base.metadata):
    return {name: sorted(app.sql(each.select()), key=repr) for name, each in metadata.tables.items()}


def changes(outcome):
    return [(each.sheet_row, each.action, each.column, each.old, each.new) for each in outcome.changes]


def broken_off(app, content, resource=staff, *, batches, error=RuntimeError, **options):
    """The id of an import that ended after committing this many batches."""
    seen = []

    def stop(progress):
        if progress.stage == "write":
            seen.append(progress.import_id)
            if len(seen) > batches:
                raise error

    with pytest.raises(ImportFailedError if issubclass(error, Exception) else error):
        import_file(resource, io.BytesIO(content.encode()), app.engine, ImportOptions(**options), on_progress=stop)
    return seen[0]
