"""The styles of a workbook that is being written. Each is made when a cell first needs it."""

from enum import IntEnum

from hery_pipelines.formats.xlsx.text import attribute_text

GENERAL = "General"
TEXT = "@"
WHOLE = "0"
DATE = r"yyyy\-mm\-dd"
TIME = "hh:mm:ss"
DATETIME = rf"{DATE}\ {TIME}"
DURATION = "[h]:mm:ss"
BOOLEAN = '"TRUE";"TRUE";"FALSE"'  # Without it, LibreOffice may show 1 and 0.

_BUILT_IN = {GENERAL: 0, WHOLE: 1, "0.00": 2, TEXT: 49}
_FIRST_CUSTOM = 164


class Look(IntEnum):
    """The value is the number of the fill. Excel reserves the second."""

    PLAIN = 0
    HEADER = 2
    REQUIRED = 3
    FAULTY = 4


_COLOURS = {Look.HEADER: "FFEDEDED", Look.REQUIRED: "FFFFD966", Look.FAULTY: "FFFFC7CE"}


class Styles(dict[tuple[str, Look], int]):
    """The number of the style for a number format and a look."""

    def __init__(self) -> None:
        self[GENERAL, Look.PLAIN] = 0

    def __missing__(self, key: tuple[str, Look]) -> int:
        number = self[key] = len(self)
        return number

    def xml(self) -> str:
        custom = dict.fromkeys(code for code, _ in self if code not in _BUILT_IN)
        ids = _BUILT_IN | {code: number for number, code in enumerate(custom, _FIRST_CUSTOM)}
        formats = "".join(f'<numFmt numFmtId="{ids[code]}" formatCode="{attribute_text(code)}"/>' for code in custom)
        font = '<sz val="11"/><name val="Calibri"/><family val="2"/>'
        fills = "".join(
            f'<fill><patternFill patternType="solid"><fgColor rgb="{colour}"/></patternFill></fill>'
            for colour in _COLOURS.values()
        )
        styles = "".join(
            f'<xf numFmtId="{ids[code]}" fontId="{int(look in (Look.HEADER, Look.REQUIRED))}" fillId="{look.value}" '
            'borderId="0" xfId="0" applyNumberFormat="1" applyFont="1" applyFill="1"/>'
            for code, look in self
        )
        return (
            (f'<numFmts count="{len(custom)}">{formats}</numFmts>' if custom else "")
            + f'<fonts count="2"><font>{font}</font><font><b/>{font}</font></fonts>'
            f'<fills count="{2 + len(_COLOURS)}"><fill><patternFill patternType="none"/></fill>'
            f'<fill><patternFill patternType="gray125"/></fill>{fills}</fills>'
            '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
            '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
            f'<cellXfs count="{len(self)}">{styles}</cellXfs>'
            '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
        )
