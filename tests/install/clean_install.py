"""The package as a user installs it: into a new environment, with the newest dependencies that its bounds allow.

It needs the package index, so a plain `pytest` passes it over. Run `uv run pytest tests/install/clean_install.py`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from admin.served import dagster_runs, free_ports, running
from places import ROOT
from waiting import until

UV = os.environ.get("UV") or shutil.which("uv") or "uv"


def output_of(*command):
    return subprocess.check_output(list(map(str, command)), encoding="utf-8")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file which is missing there is missed here too."""
    folder = tmp_path_factory.mktemp("dist")
    output_of(UV, "build", "--quiet", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_wheel_has_every_file_of_the_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    listing = ("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard", "hery_pipelines")
    assert shipped == set(output_of(*listing).split())
    needed = ("py.typed", "admin/templates/home.html", "admin/static/dialog.js", "cli/starter/contacts.csv")
    assert shipped >= {f"hery_pipelines/{name}" for name in needed}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_starts_a_project_imports_and_serves_its_admin(source, request, tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    requirement = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    python, hery = tmp_path / "venv" / "bin" / "python", tmp_path / "venv" / "bin" / "hery"
    output_of(UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv")
    output_of(UV, "pip", "install", "--quiet", "--python", python, requirement)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    package = output_of(python, "-c", "import hery_pipelines; print(hery_pipelines.__file__)")
    assert Path(package.strip()).is_relative_to(tmp_path / "venv")

    output_of(hery, "init")
    outcome = json.loads(output_of(hery, "import", "contacts", "resources/samples/contacts.csv", "--json"))
    assert (outcome["status"], outcome["created"]) == ("completed", 3)

    port, admin_port = free_ports(2)
    with running("dev", "--port", port, "--admin-port", admin_port, admin_port=admin_port, program=hery) as admin:
        linked = re.findall(r'(?:href|src)="([^"]*/static/[^"]+)"', admin.get("/").text)
        assert {admin.get(path).status_code for path in linked} == {200}
        import_id = admin.queue("email,name\nada@example.com,Ada\nbob(at)example.com,Bob\n", "contacts")
        until(lambda: list(dagster_runs(port).values()) == ["SUCCESS"] * 2)
        assert (admin.state(import_id)["created"], admin.state(import_id)["rejected"]) == (1, 1)
        assert "bob(at)example.com" in admin.get(f"/imports/{import_id}").text
        assert admin.get("/api/resources/contacts/export?format=csv").text.count("@example.") == 4
