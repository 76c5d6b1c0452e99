"""Collects the styles of a workbook that is being written. Each is made when a cell first needs it."""

from enum import IntEnum

from hery_pipelines.formats.xlsx.text import attribute_text

GENERAL = "General"
TEXT = "@"
WHOLE = "0"
DATE = r"yyyy\-mm\-dd"
TIME = "hh:mm:ss"
DATETIME = rf"{DATE}\ {TIME}"
DURATION = "[h]:mm:ss"

_BUILT_IN = {GENERAL: 0, WHOLE: 1, "0.00": 2, TEXT: 49}
_FIRST_CUSTOM = 164


class Fill(IntEnum):
    """A cell's background. The value is the fill's index in the workbook; Excel reserves index 1."""

    PLAIN = 0
    HEADER = 2
    REQUIRED = 3
    FAULTY = 4


_COLOURS = {Fill.HEADER: "FFEDEDED", Fill.REQUIRED: "FFFFD966", Fill.FAULTY: "FFFFC7CE"}


class Styles(dict[tuple[str, Fill], int]):
    """Maps a number format and a fill to the index of their style."""

    def __init__(self) -> None:
        self[GENERAL, Fill.PLAIN] = 0

    def __missing__(self, key: tuple[str, Fill]) -> int:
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
            f'<xf numFmtId="{ids[code]}" fontId="{int(fill in (Fill.HEADER, Fill.REQUIRED))}" fillId="{fill.value}" '
            'borderId="0" xfId="0" applyNumberFormat="1" applyFont="1" applyFill="1"/>'
            for code, fill in self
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
