"""The imports that the faults are aimed at, and everything about their result that must not depend on a fault."""

import io
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import firm
import sqlalchemy as sa
from sheets import as_csv, as_xlsx

from benchmarks import contacts as book
from benchmarks.files import BALANCE, BIRTHDAY, COMPANY, GROUP, contact_rows
from hery_pipelines import ImportOptions, Lookup, Resource, import_file, resume_import, undo_import
from hery_pipelines.ledger import tables

ROWS, BATCH = 1200, 100

visits = sa.Table(
    "visits",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("guest", sa.Text),
    sa.Column("nights", sa.Integer, sa.CheckConstraint("nights < 100")),
    sa.Column("hotel_id", sa.ForeignKey("hotels.id")),
)
hotels = firm.table(visits.metadata, "hotels", sa.Column("name", sa.Text))


@dataclass(frozen=True)
class Case:
    name: str
    resource: Resource
    metadata: sa.MetaData
    stored: bytes | None
    content: bytes
    options: ImportOptions
    counts: dict
    """Those that are not zero, worked out from how the file was made."""

    def __reduce__(self):
        return case_named, (self.name,)

    def set_up(self, engine):
        for metadata in (self.metadata, tables.metadata):
            metadata.drop_all(engine)
        self.metadata.create_all(engine)
        if self.stored:
            assert import_file(self.resource, io.BytesIO(self.stored), engine).rejected == 0

    def load(self, engine, on_progress=None):
        return import_file(self.resource, io.BytesIO(self.content), engine, self.options, on_progress=on_progress)

    def resume(self, engine, import_id, on_progress=None):
        return resume_import(self.resource, import_id, engine, on_progress=on_progress)

    def undo(self, engine, import_id):
        return undo_import(self.resource, import_id, engine).model_dump(exclude={"id"})

    def rows(self, engine):
        """Of every table, with names in place of ids: a rolled-back batch uses up some of a sequence."""
        with engine.connect() as connection:
            return {name: Counter(connection.execute(_by_name(each))) for name, each in self.metadata.tables.items()}


def _by_name(table):
    source, columns = table, [column for column in table.c if column.name != "id" and not column.foreign_keys]
    for key in sorted(table.foreign_keys, key=lambda key: key.parent.name):
        parent = key.column.table.alias()
        source = source.outerjoin(parent, parent.c.id == key.parent)
        columns += [key.parent.is_(None), parent.c[1]]
    return sa.select(*columns).select_from(source)


def told(outcome):
    """All that an outcome says, with its files' contents in place of their paths."""
    files = {name: getattr(outcome, name) for name in ("errors_file", "changes_file", "rejected_file")}
    said = outcome.model_dump(exclude={"id"})
    said |= {name: path and Path(path).read_bytes().splitlines() for name, path in files.items()}
    if outcome.deleted:  # Deleted rows have no place in the file, and so no order.
        said |= {name: sorted(said[name], key=repr) for name in ("changes", "changes_file")}
    return said


@dataclass(frozen=True)
class Undisturbed:
    """What a case gives when nothing goes wrong."""

    case: Case
    before: dict
    after: dict
    outcome: dict
    undo: dict

    @classmethod
    def of(cls, case, engine):
        case.set_up(engine)
        before, outcome = case.rows(engine), case.load(engine)
        result = cls(case, before, case.rows(engine), told(outcome), case.undo(engine, outcome.id))
        names = ("created", "updated", "unchanged", "rejected", "deleted")
        assert {name: result.outcome[name] for name in names if result.outcome[name]} == case.counts
        assert case.rows(engine) == before != result.after
        case.set_up(engine)
        return result

    def check_import(self, engine, outcome):
        assert self.case.rows(engine) == self.after
        assert told(outcome) == self.outcome

    def check_undo(self, engine, import_id):
        assert self.case.undo(engine, import_id) == self.undo
        assert self.case.rows(engine) == self.before


def _plain():
    """Only new rows, with few new parents. On PostgreSQL two connections write such batches at once."""
    rows = list(contact_rows(2 * ROWS))
    for n, row in enumerate(rows):
        row[GROUP], row[COMPANY] = f"Group {n % 7}", f"Firm {n // ROWS}"
    content, options = as_csv(book.HEADER, rows), ImportOptions(batch_size=BATCH)
    return Case("plain", book.declared, book.metadata, None, content, options, {"created": 2 * ROWS})


def _mixed():
    """Of every 20 rows 3 are changed, 5 unchanged and 9 new. A date, a balance and a repeated key cost one each."""
    rows = list(contact_rows(ROWS))
    stored = as_csv(book.HEADER, [row for n, row in enumerate(rows) if n % 20 < 8])
    for n, row in enumerate(rows):
        if n % 20 < 3:
            row[COMPANY] = f"Founded in {n // 70}"
        elif n % 20 == 17:
            row[BIRTHDAY] = "31 February 2020"
        elif n % 20 == 18:
            row[BALANCE], row[COMPANY] = "2000000" if n % 400 == 118 else "much", f"Never made {n}"
        elif n % 20 == 19:
            row[0] = rows[n // 40 * 20 + 10][0]
    shares = {"created": 9, "updated": 3, "unchanged": 5, "rejected": 3}
    counts = {name: share * ROWS // 20 for name, share in shares.items()}
    content = as_csv(book.HEADER, rows)
    return Case("mixed", book.declared, book.metadata, stored, content, ImportOptions(batch_size=BATCH), counts)


def _appended():
    """No key and no unique index, so nothing but the checkpoint keeps a row or a parent from landing twice."""
    schema = firm.schema(guest=str, nights=int, hotel=str)
    resource = Resource(visits, schema, key=None, lookups={"hotel": Lookup(hotels.c.name)})
    rows = [(f"Guest {n % 500}", 100 if n % 400 == 7 else n % 9, f"Hotel {n % 350 // 70}") for n in range(ROWS)]
    counts = {"created": ROWS - ROWS // 400, "rejected": ROWS // 400}
    content = as_csv(["guest", "nights", "hotel"], rows)
    return Case("appended", resource, visits.metadata, None, content, ImportOptions(batch_size=BATCH), counts)


def _synced():
    """A workbook with lists, and bosses who stand below their staff. It deletes in several batches."""

    def person(n, age):
        boss = "" if n % 10 == 9 else f"p{n // 10 * 10 + 9}"
        return f"p{n}", age, f"Team {n // 45}", boss, f"Skill {n % 7}, Craft {n // 60}"

    header = ["code", "age", "team", "boss", "skills"]
    stored = as_csv(header, [person(n, 30) for n in range(300)])
    content = as_xlsx(header, *(person(n, 30 + n % 2) for n in range(120, 420)))
    options = ImportOptions(format="xlsx", mode="sync", max_deleted="50%", batch_size=50)
    counts = {"created": 120, "updated": 90, "unchanged": 90, "deleted": 120}
    return Case("synced", firm.staff, firm.Base.metadata, stored, content, options, counts)


CASES = {"plain": _plain, "mixed": _mixed, "appended": _appended, "synced": _synced}


@cache
def case_named(name):
    return CASES[name]()
