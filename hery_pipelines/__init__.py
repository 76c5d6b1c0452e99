"""Spreadsheets in and out of an application's SQL database. Importing this never imports Dagster."""

from hery_pipelines.errors import (
    DeclarationError,
    ExportError,
    HeryError,
    ImportFailedError,
    OptionsError,
    UnknownFormatError,
    UnknownImportError,
    UnknownResourceError,
)
from hery_pipelines.exporting.api import export_file, stream_export
from hery_pipelines.mapping.children import Children
from hery_pipelines.mapping.lookup import Lookup
from hery_pipelines.options import ExportOptions, ImportOptions
from hery_pipelines.outcome import Outcome, Progress, RowError, UndoOutcome
from hery_pipelines.resource import Consumed, Export, Exportable, Importable, ImportContext, Resource, Row
from hery_pipelines.runs.api import get_import, import_file, resume_import
from hery_pipelines.runs.workbook import import_workbook
from hery_pipelines.undo.api import undo_import

__all__ = [
    "Children",
    "Consumed",
    "DeclarationError",
    "Export",
    "ExportError",
    "ExportOptions",
    "Exportable",
    "HeryError",
    "ImportContext",
    "ImportFailedError",
    "ImportOptions",
    "Importable",
    "Lookup",
    "OptionsError",
    "Outcome",
    "Progress",
    "Resource",
    "Row",
    "RowError",
    "UndoOutcome",
    "UnknownFormatError",
    "UnknownImportError",
    "UnknownResourceError",
    "export_file",
    "get_import",
    "import_file",
    "import_workbook",
    "resume_import",
    "stream_export",
    "undo_import",
]
