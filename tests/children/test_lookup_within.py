"""A name that is unique only within something else."""

import pytest
import sqlalchemy as sa
from firm import contents
from shop import changes, counts, faults, new_base, schema

from hery_pipelines import DeclarationError, Lookup, Resource, undo_import

Model = new_base()


class Site(Model):
    name = sa.Column(sa.String(9), unique=True)


class Rack(Model):
    __table_args__ = (sa.UniqueConstraint("site_id", "name"),)
    site_id, name = sa.Column(sa.ForeignKey("sites.id"), nullable=False), sa.Column(sa.String(9))


class Device(Model):
    code, site_id, rack_id = (
        sa.Column(sa.String(9), unique=True),
        *(sa.Column(sa.ForeignKey(f"{t}.id")) for t in ("sites", "racks")),
    )


class Cable(Model):
    code, rack_id = sa.Column(sa.String(9), unique=True), sa.Column(sa.ForeignKey("racks.id"))


def declared(model, create=True):
    lookups = {"site": Lookup(Site.name), "rack": Lookup(Rack.name, create=create, within={"site": Rack.site_id})}
    return Resource(model, schema(code=str, site=str, rack=str), key="code", lookups=lookups)


@pytest.fixture(params=[Device, Cable])
def model(request, app):
    """A device stores its site, and a cable has it only through its rack."""
    return app.create(request.param)


def places(app, model):
    query = sa.select(Site.name, Rack.name).select_from(model).join(Rack, Rack.id == model.rack_id)
    return ["/".join(row) for row in app.sql(query.join(Site, Site.id == Rack.site_id).order_by(model.code))]


FILE = "code,site,rack\na,North,R1\nb,South,R1\nc,north,r1\n"


def test_name_is_created_once_in_each_place_and_undone(app, model):
    preview, outcome = app.load(FILE, declared(model), dry_run=True), app.load(FILE, declared(model))
    assert places(app, model) == ["North/R1", "South/R1", "North/R1"]
    assert preview.related_created == outcome.related_created == {"site": 2, "rack": 2}
    assert counts(app.load(app.dump(declared(model)), declared(model))) == (0, 0, 3, 0)
    undo_import(declared(model), outcome.id, app.engine)
    assert not any(contents(app, Model.metadata).values())


def test_row_that_moves_gets_the_record_of_its_new_place(app, model):
    app.load(FILE, declared(model))
    outcome = app.load("code,site,rack\na,South,R1\n", declared(model))
    assert (places(app, model)[0], changes(outcome)[-1]) == ("South/R1", ("rack", "R1", "R1 (South)"))
    app.load("code,site\nb,North\n", declared(model), mode="update")
    assert places(app, model)[1] == "North/R1"


def test_name_from_another_place_is_not_found(app, model):
    app.load(FILE + "d,South,R2\n", declared(model))
    outcome = app.load("code,site,rack\ne,North,R2\n", declared(model, create=False))
    assert (faults(outcome), "for this site" in outcome.errors[0].message) == ([(2, "rack", "not_found")], True)


def test_edited_export_merges_a_rack_with_a_move(app, model):
    app.load(FILE, declared(model))
    edited = app.text(declared(model), editable=True).replace("c,North,R1", "c,North,R2")
    app.load("code,site,rack\na,South,R1\n", declared(model))
    assert (app.load(edited, declared(model)).errors, places(app, model)) == ([], ["South/R1", "South/R1", "North/R2"])


@pytest.mark.parametrize(("in_file", "meanwhile"), [("a,North,R2", "a,South,R1"), ("a,South,R1", "a,North,R2")])
def test_name_and_its_place_are_merged_as_one_value(app, model, in_file, meanwhile):
    app.load(FILE, declared(model))
    edited = app.text(declared(model), editable=True).replace("a,North,R1", in_file)
    app.load(f"code,site,rack\n{meanwhile}\n", declared(model))
    assert [each.code for each in app.load(edited, declared(model)).errors] == ["conflict"]
    assert app.load(edited, declared(model), on_conflict="keep").updated == 0


def test_rows_are_told_apart_by_the_place_of_a_name_in_their_key(app, model):
    resource = Resource(model, schema(code=str, site=str, rack=str), key="rack", lookups=declared(model).lookups)
    app.load("code,site,rack\na,North,R1\nb,South,R1\n", resource)
    edited = app.text(resource, editable=True).replace("a,North", "c,North").replace("b,South", "d,West")
    outcome = app.load(edited, resource, mode="sync")
    assert (outcome.errors, places(app, model)) == ([], ["North/R1", "West/R1"])


def test_place_that_only_the_record_would_hold_needs_that_record(app):
    fields = schema(code=str, site=(str | None, None), rack=(str | None, None))
    resource = Resource(app.create(Cable), fields, key="code", lookups=declared(Cable).lookups)
    assert faults(app.load("code,site,rack\na,North,\nb,,\n", resource)) == [(2, "site", "invalid")]


@pytest.mark.parametrize("within", [{"town": Rack.site_id}, {"site": Site.name}, {"rack": Rack.site_id}])
def test_within_must_name_another_field_and_the_records_own_column(within):
    lookups = {"site": Lookup(Site.name), "rack": Lookup(Rack.name, within=within)}
    with pytest.raises(DeclarationError, match="within"):
        Resource(Device, schema(code=str, site=str, rack=str), key="code", lookups=lookups)
