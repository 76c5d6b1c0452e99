"""The small parts of messages: quotations, lists, counts and suggestions."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import PurePath

SHOWN_LENGTH = 60


def quoted(text: str) -> str:
    """Returns a user's text in quotation marks, shortened and on one line, for use in a message."""
    short = text if len(text) <= SHOWN_LENGTH else text[: SHOWN_LENGTH - 3] + "..."
    return '"' + printable(short) + '"'


def printable(text: str) -> str:
    """Returns the text on one line. Line breaks become spaces, and other unprintable characters are escaped."""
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
    """Returns a sentence that suggests the closest choice, with a space before it. It is empty if none is close."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def replace_surrogates(name: PurePath | str) -> str:
    """Returns a name that files and databases accept: each unpaired surrogate becomes a question mark."""
    return str(name).encode(errors="replace").decode()
