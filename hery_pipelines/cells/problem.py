"""Why one cell cannot be used."""

SHOWN_LENGTH = 60


class CellProblem(Exception):
    """`reason` continues a sentence that begins with the cell, so that a secret cell can be left out of it."""

    def __init__(self, reason: str, code: str = "invalid") -> None:
        super().__init__(reason, code)
        self.reason, self.code = reason, code


def quoted(text: str) -> str:
    """Someone's text, short and on one line, for use in a message."""
    short = text if len(text) <= SHOWN_LENGTH else text[: SHOWN_LENGTH - 3] + "..."
    return '"' + printable(short) + '"'


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text)


def listed(words: list[str], conjunction: str = "and", most: int = 12) -> str:
    if len(words) > most:
        return f"{', '.join(words[:most])} {conjunction} {len(words) - most:,} more"
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
