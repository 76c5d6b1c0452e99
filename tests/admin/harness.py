"""An admin on a real socket, and a worker that stands in for Dagster."""

from contextlib import suppress
from pathlib import Path

import requests
import sqlalchemy as sa
from playwright.sync_api import expect
from pydantic import BaseModel, SecretStr
from waiting import soon

from hery_pipelines import ImportFailedError, Resource
from hery_pipelines.ledger.entries import entries_being_undone, entries_with_status
from hery_pipelines.runs.runner import ImportRunner
from hery_pipelines.undo.api import run_undo

PATIENCE = 60
"""Seconds, for one request or one step in the browser."""
ONE_ROW = "sku,title\na1,Kettle\n"

metadata = sa.MetaData()
note_table = sa.Table(
    "notes",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("tenant_id", sa.Integer, nullable=False),
    sa.Column("code", sa.String(20), nullable=False),
    sa.Column("size", sa.Integer),
    sa.UniqueConstraint("tenant_id", "code"),
)
account_table = sa.Table(
    "accounts",
    metadata,
    sa.Column("login", sa.String(20), primary_key=True),
    sa.Column("age", sa.Integer),
    sa.Column("pin", sa.String(40)),
)


class NoteIn(BaseModel):
    code: str
    size: int | None = None


class AccountIn(BaseModel):
    login: str
    age: int | None = None
    pin: SecretStr


notes = Resource(note_table, NoteIn, key="code", scope="tenant_id")
accounts = Resource(account_table, AccountIn, key="login")


class Client:
    """Calls the JSON routes of the admin at `url`, as one user."""

    def __init__(self, url, engine=None, declarations=(), headers=None):
        self.url, self.engine, self.declarations, self.headers = url, engine, declarations, headers or {}

    def as_user(self, name):
        return Client(self.url, self.engine, self.declarations, {"X-User": name})

    def call(self, method, path, headers=None, **arguments):
        with requests.Session() as session:
            session.trust_env = False
            headers = self.headers | (headers or {})
            return session.request(
                method, self.url + path, headers=headers, timeout=PATIENCE, allow_redirects=False, **arguments
            )

    def get(self, path, **arguments):
        return self.call("GET", path, **arguments)

    def post(self, path, **arguments):
        return self.call("POST", path, **arguments)

    def upload(self, content, resource="products", file_name="file.csv"):
        data = content.encode() if isinstance(content, str) else content
        response = self.post(f"/api/resources/{resource}/uploads", params={"file_name": file_name}, data=data)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def step(self, upload_id, step, **options):
        response = self.post(f"/api/uploads/{upload_id}/{step}", json=options)
        assert response.ok, response.text
        return response.json()

    def state(self, import_id):
        return self.get(f"/api/imports/{import_id}").json()

    def ended(self, import_id):
        return soon(lambda: (state := self.state(import_id))["status"] not in ("queued", "running") and state)

    def preview(self, upload_id, **options):
        return self.ended(self.step(upload_id, "preview", **options)["id"])

    def queue(self, content, resource="products", file_name="file.csv", **options):
        return self.step(self.upload(content, resource, file_name), "confirm", **options)["id"]

    def load(self, *arguments, **options):
        """Queues a file and has it imported."""
        import_id = self.queue(*arguments, **options)
        self.work()
        return import_id

    def work(self, on_progress=None):
        """Carries out what is queued, as the sensor and the job would."""
        for entry in entries_with_status(self.engine, ["queued"]):
            if entry.request.for_queue and entry.awaits_launch:
                declaration = next(each for each in self.declarations if each.name == entry.resource)
                attempt = ImportRunner(
                    declaration, entry.id, self.engine, on_progress, f"run-{entry.run_key}", entry.run_key
                )
                with attempt, suppress(ImportFailedError):
                    attempt.advance()
        for entry in entries_being_undone(self.engine):
            declaration = next(each for each in self.declarations if each.name == entry.resource)
            run_undo(declaration, entry.id, self.engine, entry.undo_run.key)

    def dialog(self, upload_id, step, *choices):
        """One request of the dialog's script. Each choice is its name's parts, and then its value."""
        return self.post(
            f"/dialog/uploads/{upload_id}/{step}", json={"choices": [[each[:-1], each[-1]] for each in choices]}
        )

    def through_dialog(self, upload_id, *choices):
        """Previews an upload with these choices, imports it, and returns its outcome."""
        self.dialog(upload_id, "check", *choices).raise_for_status()
        soon(lambda: "address" in self.dialog(upload_id, "confirm").json())
        self.work()
        return self.state(upload_id)


def begin(page, admin, content, name="file.csv"):
    page.goto(admin.url + "/")
    button(page, "Import").click()
    give_file(page, content, name)


def finish(page, admin, label):
    """From the preview to the result."""
    button(page, label).click()
    expect(page.get_by_role("heading", name="Waiting: next in line")).to_be_visible()
    admin.work()
    return shown_counts(page)


def download(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def give_file(page, content, name="file.csv"):
    data = content.encode() if isinstance(content, str) else content
    page.get_by_label("Choose a file").set_input_files({"name": name, "mimeType": "text/csv", "buffer": data})


def shown_counts(page):
    page.locator(".counts").last.wait_for()
    return dict(each.split("\n") for each in page.locator(".counts").last.locator("div").all_inner_texts())


def shown_rows(page, table):
    return [row.split("\t") for row in page.locator(f"table.{table} tbody tr").all_inner_texts()]


def unconfirmed():
    return sorted(each.name for each in Path(".hery/unconfirmed").glob("*"))


def stored():
    return sorted(each.name for each in Path(".hery/imports").glob("*"))
