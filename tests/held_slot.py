import uuid
from contextlib import ExitStack

import pytest

from hery_pipelines import ImportOptions
from hery_pipelines.ledger.entries import Request, add_entry, delete_preview
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import lease
from hery_pipelines.ledger.slots import slot
from hery_pipelines.ledger.tables import ensure_ledger


class HeldSlot:
    """Takes a free slot, as another import would. Once it is released, the ledger has no trace of it."""

    def __init__(self, engine, kind="import"):
        self.id, self._stack = uuid.uuid4().hex, ExitStack()
        ensure_ledger(engine)
        add_entry(engine, self.id, "other", Request(options=ImportOptions()), preview=True)
        self._stack.callback(ImportFolder(self.id).remove)
        self._stack.callback(delete_preview, engine, self.id)
        leased = self._stack.enter_context(lease(engine, self.id))
        self._stack.enter_context(slot(leased, self.id, kind, lambda: pytest.fail("No slot was free")))

    def release(self):
        self._stack.close()
