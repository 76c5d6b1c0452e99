"""Has LibreOffice open a file, sort its rows in falling order, edit one cell and save it. For the system's Python."""

import subprocess
import sys
import time
import uuid
from pathlib import Path

import uno
from com.sun.star.beans import PropertyValue
from com.sun.star.connection import NoConnectException
from com.sun.star.table import TableSortField


def properties(**values):
    return tuple(PropertyValue(Name=name, Value=value) for name, value in values.items())


def connect(pipe):
    local = uno.getComponentContext()
    resolver = local.ServiceManager.createInstanceWithContext("com.sun.star.bridge.UnoUrlResolver", local)
    while True:
        try:
            context = resolver.resolve(f"uno:{pipe}StarOffice.ComponentContext")
            return context.ServiceManager.createInstanceWithContext("com.sun.star.frame.Desktop", context)
        except NoConnectException:
            time.sleep(0.2)


def main(path, place, text):
    pipe, profile = f"pipe,name={uuid.uuid4().hex};urp;", (path.parent / "profile").as_uri()
    office = subprocess.Popen(["soffice", f"-env:UserInstallation={profile}", "--headless", f"--accept={pipe}"])
    desktop = connect(pipe)
    try:
        as_csv = {"FilterName": "Text - txt - csv (StarCalc)", "FilterOptions": "44,34,76,1"}
        settings = as_csv if path.suffix == ".csv" else {"FilterName": "Calc MS Excel 2007 XML"}
        book = desktop.loadComponentFromURL(path.as_uri(), "_blank", 0, properties(Hidden=True, **settings))
        sheet = book.Sheets.getByIndex(0)
        (used := sheet.createCursor()).gotoEndOfUsedArea(True)
        order = uno.Any("[]com.sun.star.table.TableSortField", (TableSortField(Field=0, IsAscending=False),))
        used.sort(properties(SortFields=order, ContainsHeader=True))
        sheet.getCellRangeByName(place).String = text
        book.storeToURL(path.as_uri(), properties(**settings))
        book.close(True)
    finally:
        desktop.terminate()
        office.wait()


main(Path(sys.argv[1]), *sys.argv[2:])
