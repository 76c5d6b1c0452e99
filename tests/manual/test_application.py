"""docs/application.md, followed from top to bottom in an application that has its own tables and rows."""

import sys
from pathlib import Path
from subprocess import check_output

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.runtime.migration import MigrationContext
from firm import schema, table
from manual.pages import block, run_python, run_shell
from shop import Base, Shop, counts, products

from hery_pipelines import DeclarationError, Resource, undo_import

PAGE = "docs/application.md"
MYAPP = {
    "database.py": """
import os
import sqlalchemy as sa
engine = sa.create_engine(os.environ["DATABASE_URL"])
""",
    "models.py": """
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
class Base(DeclarativeBase): pass
class Region(Base):
    __tablename__ = "regions"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    region_id: Mapped[int] = mapped_column(sa.ForeignKey("regions.id"))
""",
    "schemas.py": """
from pydantic import BaseModel
class CustomerIn(BaseModel):
    email: str
    region: str
""",
}
MIGRATE = "from myapp import database, models; models.Base.metadata.create_all(database.engine)"
UPLOAD = """
import sys
from myapp.views import upload_customers
result = upload_customers(open("customers.xlsx", "rb"))
print(result["status"], result["accepted"], "dagster" in sys.modules)
"""


def test_application_gets_its_importer(postgres, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", str(postgres.url))
    Path("myapp").mkdir()
    for name, source in MYAPP.items():
        Path("myapp", name).write_text(source)
    check_output([sys.executable, "-c", MIGRATE])
    (app := Shop(postgres)).sql("insert into regions (name) values ('North')")
    app.sql("insert into customers (email, region_id) values ('ann@example.com', 1)")

    assert run_shell(block(PAGE, "hery init")).returncode == 0
    for name in ("resources/customers.py", "myapp/views.py"):
        Path(name).write_text(block(PAGE, f"# {name}"))
    connected = run_shell(block(PAGE, "hery check"))
    assert (connected.returncode, connected.stderr) == (0, "")
    assert "Checked customers: 0 errors, 0 warnings.\n" in connected.stdout
    assert "1 unchanged" in connected.stdout
    own = {"hery_version", "hery_imports", "hery_batches"}
    assert set(sa.inspect(postgres).get_table_names()) == {"customers", "regions", *own}

    app.sql("delete from customers")
    assert check_output([sys.executable, "-c", UPLOAD], text=True) == "completed 1 False\n"
    assert app.sql("select email, region_id from customers") == [("ann@example.com", 1)]


def test_alembic_leaves_the_ledger_alone_only_when_told_to(shop):
    shop.load("sku,title\n")
    with shop.engine.connect() as connection:
        dropped = compare_metadata(MigrationContext.configure(connection), Base.metadata)
        assert "remove_table" in [each[0] for each in dropped]
        context = EnvironmentContext(Config(), None)
        run_python(PAGE, "include_name", context=context, connection=connection, target_metadata=Base.metadata)
        assert compare_metadata(context.get_context(), Base.metadata) == []


def test_listed_rights_are_enough_to_import_and_undo(postgres):
    Base.metadata.create_all(postgres)
    (owner := Shop(postgres)).load("sku,title\n")
    user = f"user_of_{postgres.url.database}"
    owner.sql(f"create role {user} login; revoke create on schema public from public")
    owner.sql(
        block(PAGE, "grant select")
        .replace("hery_batches", "hery_batches, products, brands")
        .replace(" app;", f" {user};")
    )
    app = Shop(sa.create_engine(postgres.url.set(username=user), poolclass=sa.NullPool))
    with_ids = Resource(products.model, schema(id=int, sku=str, title=str), key="sku")
    assert app.load("id,sku,title\n7,A,Lamp\n", with_ids).created == 1
    outcome = app.load("sku,title,brand\nA,Lantern,Acme\nB,Desk,Acme\n")
    assert (counts(outcome), undo_import(products, outcome.id, app.engine).removed) == ((1, 1, 0, 0), 1)


def test_import_can_be_undone_after_a_column_is_added_but_not_after_one_is_dropped(engine):
    def declared(*names):
        things = table(sa.MetaData(), "things", *(sa.Column(name, sa.String(9)) for name in names))
        return Resource(things, schema(a=str), key="a")

    declared("a", "b").model.create(engine)
    app = Shop(engine)
    first, second = (app.load(f"a\n{each}\n", declared("a", "b")) for each in "xy")
    app.sql("alter table things add column c text")
    assert undo_import(declared("a", "b", "c"), second.id, engine).removed == 1
    app.sql("alter table things drop column b")
    with pytest.raises(DeclarationError, match='lost the column "b"'):
        undo_import(declared("a", "c"), first.id, engine)
