"""Writes the dated files of scheduled and materialised exports to `HERY_EXPORT_DIR`."""

from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hery_pipelines.exporting.api import Exporter
from hery_pipelines.settings import load_settings


def save_dated(exporter: Exporter, moment: datetime, mark: str) -> dict[str, Any]:
    """Saves the export, and returns its metadata. `mark` distinguishes two files of the same second."""
    # A folder for each scope value, as in the drop folder, so that one tenant can be given its own.
    scope_folders = [quote(str(value), safe="").replace(".", "%2E") for value in exporter.scope]
    name = f"{exporter.name}_{moment:%Y-%m-%d_%H%M%S}_{mark}.{exporter.format.name}"
    path = load_settings().export_dir / "/".join(filter(None, [exporter.name, *scope_folders, name]))
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    size = exporter.save(path)
    metadata: dict[str, Any] = {"path": str(path), "rows": exporter.rows, "bytes": size}
    if exporter.period is not None:
        metadata["period_start"], metadata["period_end"] = (each.isoformat() for each in exporter.period)
    return metadata
