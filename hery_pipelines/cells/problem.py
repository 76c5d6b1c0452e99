"""Why one cell cannot be used."""


class CellProblem(Exception):
    """`reason` continues a sentence that begins with the cell, so that a secret cell can be left out of it."""

    def __init__(self, reason: str, code: str = "invalid") -> None:
        super().__init__(reason, code)
        self.reason, self.code = reason, code
