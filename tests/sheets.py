"""Files as other programs write them."""

import csv
import io
import subprocess

import openpyxl


def as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def as_workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def as_xlsx(*rows):
    return as_workbook(Sheet=rows)


def save_with_libreoffice(paths, folder):
    """Opens each workbook, and saves it under its name in `folder`."""
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx:Calc MS Excel 2007 XML", "--outdir", folder]
    subprocess.run([*command, *paths], check=True, capture_output=True, timeout=180)
