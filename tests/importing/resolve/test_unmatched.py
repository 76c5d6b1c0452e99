from typing import Literal

import sqlalchemy as sa
from firm import staff
from shop import Brand, Product, ProductIn, new_base, schema

from hery_pipelines import Lookup, Resource, get_import


def listed(outcome):
    return [(each.column, each.value, each.rows, each.created, each.suggestions) for each in outcome.unmatched]


def test_new_names_are_counted_over_all_batches_with_their_neighbours(firm):
    firm.load("code,team,skills\nann,Marketing,python\n", staff)
    outcome = firm.load('code,team,skills\nb,Marketng,"pyhton, go"\nc,marketng,go\nd,MARKETING,\n', staff, batch_size=1)
    assert listed(get_import(outcome.id, firm.engine)) == [
        ("team", "Marketng", 2, True, ["Marketing"]),
        ("skills", "pyhton", 1, True, ["python"]),
        ("skills", "go", 2, True, []),
    ]


def test_unknown_names_are_listed_up_to_a_limit(shop):
    strict = Resource(Product, ProductIn, key="sku", lookups={"brand": Lookup(Brand.name, create=False)})
    outcome = shop.load("sku,title,brand\n" + "".join(f"p{n},Axe,Brand {n % 250}\n" for n in range(300)), strict)
    assert (len(outcome.unmatched), listed(outcome)[0]) == (200, ("brand", "Brand 0", 2, False, []))


def test_unknown_choice_is_listed_and_never_replaced(app):
    resource, column = app.one_column(sa.Text, Literal["active", "in progress"] | None)
    outcome = app.load("k,v\na,activ\nb,In-Progress\nc,inprogress\n", resource)
    assert (listed(outcome), app.column(column)) == ([("v", "activ", 1, False, ["active"])], ["in progress"] * 2)


def test_suggestions_come_from_the_scope_alone(app):
    base = new_base()
    team = type("Team", (base,), {"tenant": sa.Column(sa.Integer), "name": sa.Column(sa.Text)})
    columns = {
        "tenant": sa.Column(sa.Integer),
        "code": sa.Column(sa.Text),
        "team_id": sa.Column(sa.ForeignKey("teams.id")),
    }
    user = app.create(type("User", (base,), columns))
    users = Resource(user, schema(code=str, team=str), key="code", scope="tenant", lookups={"team": Lookup(team.name)})
    app.load("code,team\na,Marketing\n", users, scope={"tenant": 1})
    assert listed(app.load("code,team\na,Marketng\n", users, scope={"tenant": 2})) == [
        ("team", "Marketng", 1, True, [])
    ]
