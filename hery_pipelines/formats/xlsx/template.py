"""What guides the person who fills in a template: prompts and drop-down lists."""

from collections.abc import Sequence

from hery_pipelines.formats.base import Heading, Sheet, column_letters
from hery_pipelines.formats.xlsx.limits import MAX_ROWS
from hery_pipelines.formats.xlsx.text import attribute_text, excel_length, shorten

CHOICES_SHEET = "hery.choices"
"""No resource has this name, since it holds a full stop."""

_MAX_TITLE = 32
_MAX_PROMPT = 255


def choices_sheet(headings: Sequence[Heading]) -> Sheet | None:
    """Every column's choices, one list below another. A list within its rule could hold no comma and no 01."""
    rows = [[choice] for heading in headings for choice in heading.choices]
    return Sheet(CHOICES_SHEET, [Heading("choices", "text")], rows) if rows else None


def validations(headings: Sequence[Heading]) -> str:
    rules = []
    next_choice = 2
    for index, heading in enumerate(headings):
        column = column_letters(index)
        prompt = _prompt(heading)
        if heading.choices:
            first, next_choice = next_choice, next_choice + len(heading.choices)
            source, enforced = f"'{CHOICES_SHEET}'!$A${first}:$A${next_choice - 1}", 1
        elif heading.kind == "boolean":
            # Not enforced, since an import takes yes and no too, and each language has its own TRUE.
            source, enforced = '"TRUE,FALSE"', 0
        else:
            rules.append(f'<dataValidation {prompt} sqref="{column}1:{column}{MAX_ROWS}"/>')
            continue
        rules.append(
            f'<dataValidation type="list" showErrorMessage="{enforced}" {prompt} sqref="{column}2:{column}{MAX_ROWS}">'
            f"<formula1>{source}</formula1></dataValidation>"
        )
        rules.append(f'<dataValidation {prompt} sqref="{column}1"/>')
    return f'<dataValidations count="{len(rules)}">{"".join(rules)}</dataValidations>' if rules else ""


def _prompt(heading: Heading) -> str:
    text = f"{'Required' if heading.required else 'Optional'}. {heading.description or ''}".strip()
    title, text = _fit(heading.title, _MAX_TITLE), _fit(text, _MAX_PROMPT)
    return f'allowBlank="1" showInputMessage="1" promptTitle="{title}" prompt="{text}"'


def _fit(text: str, limit: int) -> str:
    return attribute_text(text if excel_length(text) <= limit else shorten(text, limit - 1) + "…")
