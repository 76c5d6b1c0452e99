"""Ways for a test to act in the middle of an import."""

import dataclasses


def before_writing(action):
    """An `on_progress` that acts between `resolve` and the first batch."""
    return lambda progress: action() if (progress.stage, progress.done) == ("write", 0) else None


@dataclasses.dataclass
class Sink:
    """An Importable that hands its rows to a function."""

    consume: object
    name: str = "sink"
    columns: tuple = ("id", "note")
