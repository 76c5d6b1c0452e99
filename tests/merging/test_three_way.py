"""Random edits on both sides, compared with a three-way merge that knows the exported values themselves."""

import random
from datetime import date

import pytest
import sqlalchemy as sa
from edited import Edited
from shop import schema

from hery_pipelines import Resource

VALUES = {"word": ["x", "y", "007", None], "size": [0, 1, 2, None], "day": [date(2020, 1, 2), date(2020, 2, 1), None]}
things = sa.Table(
    "things",
    sa.MetaData(),
    sa.Column("code", sa.String(9), primary_key=True),
    *(sa.Column(name, kind) for name, kind in zip(VALUES, (sa.String(9), sa.Integer, sa.Date), strict=True)),
)
fields = {"word": (str | None, None), "size": (int | None, None), "day": (date | None, None)}
resource = Resource(things, schema(code=str, **fields), key="code")


def new_row(draw):
    return {name: draw.choice(values) for name, values in VALUES.items()}


def edit(draw, rows):
    """Every side keeps the row k0, since a file none of whose rows is stored is a plain one."""
    deleting, adding = draw.choice([0, 0.2]), draw.choice([0, 0.5])
    kept = {code: row for code, row in rows.items() if code == "k0" or draw.random() >= deleting}
    changed = {
        code: row | {name: value for name, value in new_row(draw).items() if draw.random() < 0.15}
        for code, row in kept.items()
    }
    return changed | {code: new_row(draw) for code in ("n1", "n2") if draw.random() < adding}


def merge(base, file, stored, keeps):
    """Returns the merged rows, and the keys of the conflicts."""
    merged, conflicts = dict(stored), set()
    for code, row in file.items():
        if code not in stored:
            conflicts |= {code} & base.keys()
            merged |= {} if code in base else {code: dict.fromkeys(VALUES) | row}
            continue
        old = base.get(code, dict.fromkeys(VALUES, "unknown"))
        edits = {name: value for name, value in row.items() if value not in (old[name], stored[code][name])}
        clean = {name: value for name, value in edits.items() if stored[code][name] == old[name]}
        conflicts |= {code} if clean != edits else set()
        merged[code] = stored[code] | (clean if keeps or clean == edits else {})
    return merged, set() if keeps else conflicts


def store(app, rows):
    app.sql(things.delete())
    app.sql(things.insert().values([{"code": code, **row} for code, row in rows.items()]))


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_merge_is_a_three_way_merge(app, file_format):
    things.create(app.engine)
    seen = set()
    for seed in range(40):
        draw = random.Random(seed)
        store(app, base := {f"k{n}": new_row(draw) for n in range(6)})
        export, names = Edited(app, resource, file_format), draw.sample(list(VALUES), draw.choice([2, 3, 3]))
        store(app, stored := edit(draw, base))
        file = {code: {name: row[name] for name in names} for code, row in edit(draw, base).items()}
        # A new row is a copy of an exported one, with all that it carries.
        exported = {row["code"]: {k: v for k, v in row.items() if k not in VALUES} for row in export.rows}
        export.rows = [exported.get(code, exported["k0"]) | {"code": code} | row for code, row in file.items()]
        draw.shuffle(export.rows)
        keeps, syncs = draw.random() < 0.5, draw.random() < 0.5
        outcome = (export.sync if syncs else export.load)(on_conflict="keep" if keeps else "reject", batch_size=3)

        expected, conflicts = merge(base, file, stored, keeps)
        missing, removed = stored.keys() - file.keys(), base.keys() - file.keys()
        gone = {code for code in missing if stored[code] == base.get(code)}
        is_unclear = file_format == "csv" and removed and missing and not (gone == missing == removed)
        is_refused = bool(syncs and (conflicts or is_unclear))
        expected = stored if is_refused else {k: v for k, v in expected.items() if not (syncs and k in gone)}
        found = {code: dict(zip(VALUES, row, strict=True)) for code, *row in app.sql(things.select())}
        assert (found, outcome.status == "refused") == (expected, is_refused), seed
        assert {export.rows[each.row - 1]["code"] for each in outcome.errors if each.row} == conflicts, seed
        seen |= {name for name in ("deleted", "created", "updated", "rejected") if getattr(outcome, name)}
    assert len(seen) == 4
