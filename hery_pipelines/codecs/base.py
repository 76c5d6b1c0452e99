"""Why one cell cannot be used."""

from pydantic import BaseModel


class CellError(Exception):
    """`reason` continues a sentence that begins with the cell, so that a secret cell can be left out of it."""

    def __init__(self, reason: str, code: str = "invalid") -> None:
        super().__init__(reason, code)
        self.reason, self.code = reason, code


class FileLocale(BaseModel):
    """The settled reading of a file. The ledger keeps it for a file that amends this one."""

    date_order: str | None = None
    marks: dict[str, str] = {}
    stated: set[str] = set()
    """The fields whose mark or order was given, not inferred."""
    doubtful: set[str] = set()
    """The number fields in which even 1.234 is ambiguous."""
    proved: set[str] = set()
    """Each mark that some number of the file can only have, whatever mark was given."""
