"""The declarations of the deployment under test. Other processes load them too, so they are steered by files."""

import os
import time
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel
from shop import products

from hery_pipelines import Consumed, Export, Resource

__all__ = ["notes", "products", "steps"]

while Path("start.hold").exists():  # Each run loads this module before it begins.
    time.sleep(0.05)


class NoteIn(BaseModel):
    code: str


notes = Resource(
    sa.Table(
        "notes",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("tenant", sa.Integer, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.UniqueConstraint("tenant", "code"),
    ),
    NoteIn,
    key="code",
    scope=("tenant",),
)


class Steps:
    """Lists each step in `consumed`. At step x, a file `x.fail` makes it raise and `x.hold` makes it wait."""

    name = "steps"
    columns = ("step",)

    def consume(self, rows):
        for step in (row["step"] for row in rows):
            if Path(f"{step}.fail").exists():
                raise RuntimeError(f"{step} is out of order")
            Path(f"{step}.pid").write_text(str(os.getpid()))
            while Path(f"{step}.hold").exists():
                time.sleep(0.05)
            with Path("consumed").open("a") as file:
                print(step, file=file)
        return Consumed(accepted=len(rows), rejected=0, errors=[])


steps = Steps()

if os.environ.get("OFFICE_SCHEDULE"):
    pulse = Export("pulse", sa.select(sa.literal("alive").label("state")), schedule=os.environ["OFFICE_SCHEDULE"])


def steps_job():
    """For a re-execution, which loads its job by name."""
    from hery_pipelines.orchestration import build_definitions

    return build_definitions([steps]).resolve_job_def("import_steps")
