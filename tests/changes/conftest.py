import sys
from pathlib import Path

import pytest
from changes.firm import Base
from click.testing import CliRunner

from hery_pipelines.cli import main


@pytest.fixture
def firm(app):
    Base.metadata.create_all(app.engine)
    return app


@pytest.fixture
def hery(engine, monkeypatch, tmp_path):
    """The command line, on the test's database and the folder `hery.folder`, which declares the firm."""
    folder = Path(f"declared_{abs(hash(tmp_path))}")  # Python imports a module of one name only once.
    folder.mkdir()
    (folder / "firm.py").write_text("from changes.firm import staff\n")
    monkeypatch.setenv("HERY_RESOURCES", str(folder))
    monkeypatch.setenv("HERY_DATABASE_URL", engine.url.render_as_string(hide_password=False))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    run.folder = folder
    return run
