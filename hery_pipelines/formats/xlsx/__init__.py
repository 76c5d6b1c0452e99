"""Reads and writes Excel workbooks as streams, so that memory does not grow with the rows."""

from hery_pipelines.formats.base import Format
from hery_pipelines.formats.xlsx.reader import read, sheet_names
from hery_pipelines.formats.xlsx.writer import MEDIA_TYPE, write

__all__ = ["XLSX"]

XLSX = Format("xlsx", read, write, MEDIA_TYPE, highlights=True, sheet_names=sheet_names)
