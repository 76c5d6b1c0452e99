"""Makes workbooks as other programs save them."""

import io
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest

needs_libreoffice = pytest.mark.skipif(not shutil.which("soffice"), reason="`apt-get install libreoffice-calc`")


def workbook(*rows, **number_formats):
    """A workbook of these rows. A keyword such as `B2="0%"` gives a cell its format."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, code in number_formats.items():
        book.active[place].number_format = code
    return book


def saved(book, name="book.xlsx"):
    book.save(path := Path(name).absolute())
    return path


def opened(content):
    return openpyxl.load_workbook(io.BytesIO(content))


def converted(paths, suffix, folder):
    """The files as LibreOffice saves them in another format."""
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", folder, *paths]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    return [folder / f"{path.stem}.{suffix.partition(':')[0]}" for path in paths]
