"""The small parts of messages: quotations, lists, counts and suggestions."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import PurePath

SHOWN_LENGTH = 60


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


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest choice. Empty if none is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def legible(name: PurePath | str) -> str:
    """With a question mark for each half of a surrogate pair, which no file or database takes."""
    return str(name).encode(errors="replace").decode()
