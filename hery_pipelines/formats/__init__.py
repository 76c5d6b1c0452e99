"""Bytes to rows of cells, and back. These are the names that a package needs to add a format."""

from hery_pipelines.formats.base import BadCell, Cell, FileRefusal, Format, Heading, Sheet, Upload
from hery_pipelines.formats.cell_text import cell_text

__all__ = ["BadCell", "Cell", "FileRefusal", "Format", "Heading", "Sheet", "Upload", "cell_text"]
