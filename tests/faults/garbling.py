"""Seeded makers of bad cells, CSV files and workbooks."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta
from functools import cache

import openpyxl
from sheets import as_csv

SOUND = {
    "text": ["plain", "'=1+1", "two\nlines", 'a "quote"', "Björn"],
    "integer": ["12", "-1,234,567", "(12)", "1 000", "1e3", "12-"],
    "decimal": ["12.50", "1.234,5", "1,234", "1'000.25", "-.5", "1E+2"],
    "float": ["0.1", "1e-300", "1,5", "123456789012345678"],
    "boolean": ["yes", "FALSE", "1"],
    "date": ["2020-03-25", "25/03/2020", "3/4/2020", "Wed, 25th of March 2020", "20200325", "2020年3月25日"],
    "moment": ["2020-03-25 14:30:00", "0001-01-01T00:00:00+05:30", "31.12.9999 11:59:59.999999 pm", "2020-10-25 02:30"],
    "zoned": ["2020-03-25T14:30:00Z", "9999-12-31 23:59:59-11:00", "0001-01-01 00:00", "Mar 29, 2020 at 2:30 am"],
    "time": ["14:30", "2:30:15.5 PM", "9:00-11:00", "00:00:00+01"],
    "duration": ["26:30:00", "-3 days, 1:00:00.5", "9999999 days 999999999:59:59"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000", "{123E4567E89B12D3A456426614174000}"],
    "choice": ["s", "Extra Large"],
    "document": ['{"a": [1, 2.5e3, null]}', '"\\u00e9"', "[[[]]]", "1e-5", "true"],
    "binary": ["\\x00ff", "\\x"],
    "group": ["Leads", "leads ", "Ünïcode"],
    "tags": ["a, b", '"a, b", c', "a\nb"],
}
ODD = [
    *"\0\t\n\r\x1a\x1f\x85\xa0\u2028\ufeff\uffff\u0301ſİKß²٣１😀\"'\\,;|.:-+/()[]{}%$=@_eETZ 09",
    *["", "00", "99", "9" * 25, "0" * 40, "e999", "e-999", "NaN", "inf", "\\u0000", "\\ud800", "\\N", "\\.", "#N/A"],
]
XML_VALUES = [
    *["", "0", "-1", "1", "60", "1e308", "1e-320", "nan", "2958466", "4294967296", "9" * 5000, "²", "٣", " 1 "],
    *["A1", "XFD1048576", "ZZZ0", "B", "s", "d", "b", "e", "n", "str", "inlineStr", "true", "hidden", "../x", "/"],
    *["_xD800_", "_x0000_", "&#0;", "&amp;", "&x;", "P1D", "P9999999999D", "25:00", "12:00Z", "0001-01-01T00:00+14:00"],
    *["[h]:mm", "0000", "[&lt;5]00;;", "yyyy &quot;UTC&quot;", "[", "\\", ";;;", "@", "h:mm", "0;0;0;0;0", "utf-16"],
]


def garbled_text(draw, text, pieces=ODD):
    for _ in range(draw.choice([0, 1, 1, 1, 2, 3])):
        start = draw.randint(0, len(text))
        end = min(len(text), start + draw.choice([0, 0, 1, 1, 2, 8]))
        piece = draw.choice(pieces) if draw.random() < 0.7 else text[start:end]
        text = text[:start] + piece * draw.choice([1] * 12 + [2, 5, 30, 400, 950]) + text[end:]
    return text


def garbled_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.randint(1, 4)):
        place = draw.randrange(len(data))
        data[place : place + draw.choice([0, 1, 1, 1, 4])] = draw.choice([b"\xff" * 4, b"\0", draw.randbytes(1)])
    return bytes(data[: draw.randrange(len(data))] if draw.random() < 0.1 else data)


def cells(draw):
    """A sound CSV file of 200 rows, each with one garbled cell."""
    kind = draw.choice(list(SOUND))
    texts = (garbled_text(draw, draw.choice(SOUND[kind])) for _ in range(200))
    options = {"date_order": draw.choice([None, "dmy"]), "decimal_mark": draw.choice([None, None, ".", ","])}
    return as_csv(["key", kind], enumerate(texts)), options | {"timezone": draw.choice([None, "Europe/Paris"])}


def delimited(draw):
    kinds = draw.sample(list(SOUND), draw.randint(1, 5))
    text = as_csv(["key", *kinds], ([n, *(draw.choice(SOUND[kind]) for kind in kinds)] for n in range(6))).decode()
    text = text.replace(",", draw.choice(",,;\t|")).replace("\r\n", draw.choice(["\r\n", "\n", "\r"]))
    text = draw.choice(["", "", "\ufeff", "sep=;\n", "A title\n\n"]) + text
    text = garbled_text(draw, text, [*ODD, *'""",,\n\n', "key", "hery_errors", "sep="])
    encoding = draw.choice(["utf-8"] * 5 + ["utf-16", "cp1252", "utf-7", "shift_jis", "utf-32"])
    data = text.encode(encoding, "replace")
    options = {"encoding": draw.choice([encoding] * 5 + [None, "utf-16"]), "batch_size": draw.choice([None, 2])}
    return garbled_bytes(draw, data) if draw.random() < 0.3 else data, options


@cache
def sound_parts(iso_dates=False):
    book, data = openpyxl.Workbook(iso_dates=iso_dates), io.BytesIO()
    book.active.append(["key", *SOUND])
    for n in range(1, 5):
        moment = datetime(2020, 3, n, 14, 30)
        typed = {"text": 1234, "integer": n, "decimal": n / 4, "float": n / 3, "boolean": True, "moment": moment}
        typed |= {"date": date(2020, 3, n), "zoned": moment, "time": time(n), "duration": timedelta(hours=9 * n)}
        book.active.append([n, *(typed.get(kind, texts[0]) for kind, texts in SOUND.items())])
    book.active["B2"].number_format, book.active["C5"] = "00000", "=1+1"
    book.active.merge_cells("B3:B4")
    book.create_sheet("Other")
    book.save(data)
    with zipfile.ZipFile(data) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist() if name.startswith(("xl/", "_rels"))}


def zipped(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in parts.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def _garbled_xml(draw, xml):
    """Mostly still well-formed, or few inputs would get past the XML parser."""
    values = [*re.finditer(r'(?<==")[^"]*|(?<=>)[^<]+', xml)]
    elements = [*re.finditer(r"<(\w+)[^<>]*/>|<(c|si|xf|v|t)\b[^<>/]*>.*?</\2>", xml)]
    if draw.random() < 0.1 or not (values and elements):
        return garbled_text(draw, xml, [*ODD, *"<>&", "<!--", "<![CDATA[", "]]>"])
    if draw.random() < 0.75:
        found = draw.choice(values)
        new = draw.choice([draw.choice(XML_VALUES), draw.choice(XML_VALUES), draw.choice(values)[0]])
    else:
        found = draw.choice(elements)
        new = draw.choice(["", found[0] * 2, draw.choice(elements)[0]])
    return xml[: found.start()] + new + xml[found.end() :]


def workbook(draw):
    parts = dict(sound_parts(draw.random() < 0.3))
    if draw.random() < 0.15:
        return garbled_bytes(draw, zipped(parts)), {"format": "xlsx"}
    for _ in range(draw.randint(1, 4)):
        name = draw.choice([*parts, *["xl/worksheets/sheet1.xml"] * 10, "xl/styles.xml"])
        parts[name] = _garbled_xml(draw, parts[name])
    if draw.random() < 0.05:
        del parts[draw.choice(list(parts))]
    return zipped(parts), {"format": "xlsx"}
