"""The admin as the commands start it, with Dagster behind it."""

import shutil

import pytest
from admin.harness import button, give_file, shown_counts
from admin.served import dagster_runs, free_ports, running
from held_slot import HeldSlot
from places import ROOT
from playwright.sync_api import expect
from waiting import PATIENCE, until

from hery_pipelines.database.engines import open_engine


@pytest.fixture(autouse=True)
def sample_deployment(own_folder):
    shutil.copytree(ROOT / "resources", "resources")


def test_admin_command_serves_the_deployment_and_leaves_imports_queued():
    (port,) = free_ports(1)

    with running("admin", "--port", port, admin_port=port) as admin:
        assert admin.state(admin.queue("name\nAcme\n", "companies"))["place"] == 1


def test_hery_dev_queues_cancels_and_resumes_imports_as_dagster_runs(page):
    port, admin_port = free_ports(2)
    slowly = {"timeout": PATIENCE * 1000}

    def statuses():
        return sorted(dagster_runs(port).values())

    with (
        running("dev", "--port", port, "--admin-port", admin_port, admin_port=admin_port) as admin,
        open_engine() as engine,
    ):
        page.goto(admin.url)
        page.get_by_role("region", name="Contacts", exact=True).get_by_role("button", name="Import").click()
        give_file(page, "email,name\nada@example.com,Ada\nbob(at)example.com,Bob\n")
        button(page, "Preview").click()
        shown_counts(page)

        slot = HeldSlot(engine)  # Held, so that the first run waits in its process and the second in Dagster's queue.
        try:
            button(page, "Import 1 row").click()
            expect(page.get_by_role("link", name="Open the Dagster run")).to_be_visible(**slowly)
            behind = admin.queue("name\nAcme\n", "companies")
            until(lambda: statuses() == ["QUEUED", "STARTED"])
            admin.post(f"/api/imports/{behind}/cancel")
            button(page, "Cancel import").click()
            button(page, "Resume").click()
        finally:
            slot.release()

        expect(page.get_by_text("Partly imported")).to_be_visible(**slowly)
        assert shown_counts(page) == {"Created": "1", "Changed": "0", "Unchanged": "0", "Rejected": "1"}
        until(lambda: statuses() == ["CANCELED", "CANCELED", "SUCCESS"])
        base, run_id = page.get_by_role("link", name="Open the Dagster run").get_attribute("href").split("/runs/")
        assert (base, dagster_runs(port)[run_id]) == (f"http://127.0.0.1:{port}", "SUCCESS")
        companies = admin.get("/api/resources/companies/imports").json()["imports"]
        assert [(each["id"], each["status"], each["created"]) for each in companies] == [(behind, "cancelled", 0)]
