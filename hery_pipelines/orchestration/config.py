"""Builds and reads the run config that Dagster's Launchpad shows, from the options' models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import BaseModel

from hery_pipelines.ledger.folder import IMPORTS_FOLDER, ImportFolder
from hery_pipelines.option_shapes import Option, options_of
from hery_pipelines.options import ImportOptions


def config_fields(model: type[BaseModel]) -> dict[str, dg.Field]:
    return {
        each.name: dg.Field(_type(each), is_required=False, description=each.description) for each in options_of(model)
    }


def _type(option: Option) -> Any:
    if option.shape == "choice":
        return dg.Enum(f"hery_{option.name}", list(map(dg.EnumValue, option.choices)))
    # Dagster has no type for "a number or a text", which a limit, a scope's value and a table's key are.
    mapping = dg.Map(str, dg.Any)  # type: ignore[no-untyped-call]
    types = {"flag": bool, "number": int, "text": str, "list": [str], "numbers": [int], "mapping": mapping}
    return types.get(option.shape, dg.Any)


IMPORT_CONFIG = {
    "path": dg.Field(str, description="The file to import, as the machine that runs the job sees it."),
    **config_fields(ImportOptions),
}


def stored_config(import_id: str, options: ImportOptions) -> dict[str, Any]:
    """Returns the config of a recorded import. The stored file identifies it; the options are only for display."""
    folder = ImportFolder(import_id)
    return {"path": folder.location(folder.upload), **options.model_dump(mode="json", exclude_none=True)}


def stored_import_id(path: Path) -> str | None:
    """Returns the import whose upload a path names. It may begin with another process's `HERY_HOME`."""
    return path.parent.name if path.match(f"{IMPORTS_FOLDER}/*/upload") else None


def is_config_of(config: Mapping[str, Any], import_id: str, options: ImportOptions) -> bool:
    is_same_file = stored_import_id(Path(config.get("path", ""))) == import_id
    return is_same_file and {**config, "path": None} == stored_config(import_id, options) | {"path": None}


def run_config_for(import_id: str, options: ImportOptions) -> dict[str, Any]:
    return {"ops": {"parse": {"config": stored_config(import_id, options)}}}


def parse_op_config(run: dg.DagsterRun) -> dict[str, Any]:
    """Returns the config of the op `parse`. It reads the run, since a re-execution may skip that op."""
    ops: Mapping[str, Any] = run.run_config.get("ops") or {}  # type: ignore[assignment]
    return dict(ops.get("parse", {}).get("config", {}))
