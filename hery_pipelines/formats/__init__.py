"""Converts bytes to rows of cells, and back. A package needs only these names to add a format."""

from hery_pipelines.formats.base import BadCell, Cell, FileRefusal, Format, Heading, Sheet, Upload
from hery_pipelines.formats.cell_text import cell_text

__all__ = ["BadCell", "Cell", "FileRefusal", "Format", "Heading", "Sheet", "Upload", "cell_text"]
