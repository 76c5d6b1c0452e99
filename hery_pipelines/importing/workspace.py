"""The temporary files of one attempt at an import."""

from contextlib import ExitStack, suppress
from typing import Any

from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.storage.spool import Spool


class Workspace:
    """Makes spools and a scratch file, which are removed when the attempt ends."""

    def __init__(self, folder: ImportFolder, stack: ExitStack) -> None:
        self._path, self._stack, self._count = folder.work, stack, 0
        self.scratch = stack.enter_context(folder.scratch())

    def spool(self, name: str) -> Spool[Any]:
        self._count += 1
        spool: Spool[Any] = Spool(self._path / f"{self._count}-{name}")
        self._stack.callback(self._discard, spool)
        return spool

    @staticmethod
    def _discard(spool: Spool[Any]) -> None:
        with suppress(OSError):  # On a full disk, closing tries once more to write.
            spool.discard()
