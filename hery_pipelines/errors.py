"""The package's exceptions. Errors inside a file are not raised: they are reported in an `Outcome`."""

from collections.abc import Sequence

from hery_pipelines.outcome import Outcome


class HeryError(Exception):
    """The root of this package's exceptions. The message names the cause and the remedy."""


class DeclarationError(HeryError):
    """A declaration does not fit its model, its schema or the database."""


class OptionsError(HeryError):
    """An option, a setting or an argument cannot be used."""

    def __init__(self, message: str, option: str | None = None) -> None:
        """Takes as `option` the name of the option with which the message begins, if there is one."""
        super().__init__(message)
        self.option = option


class UnknownFormatError(HeryError):
    """No installed format has that name."""

    def __init__(self, message: str, formats: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.formats = list(formats)


class UnknownResourceError(HeryError):
    """No declaration has that name."""


class UnknownImportError(HeryError):
    """The ledger has no import with that id."""


class ExportError(HeryError):
    """An export could not be finished, and left no file."""


class LeaseLostError(HeryError):
    """This process was taken for dead, so it may no longer write for its import."""

    def __init__(self) -> None:
        super().__init__("This process had not been heard from for too long, and another has taken the import over.")


class DatabaseUnavailableError(HeryError):
    """The database cannot be reached, or its ledger cannot be used."""


class ImportFailedError(HeryError):
    """An import stopped part of the way. `outcome` counts what was committed; it can be resumed."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message, outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.args[0])


class FormatLimitError(ExportError):
    """An export does not fit its format. The message says where, and names nothing of the deployment."""
