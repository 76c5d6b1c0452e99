"""Decides what a user may access. Every route gets its declarations, imports and uploads from here."""

import json
import threading
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, cast

import sqlalchemy as sa
from starlette.exceptions import HTTPException

from hery_pipelines.admin.pending_uploads import StagedFile, UnknownUploadError
from hery_pipelines.database.engines import configured_engine, create_tables_if_embedded
from hery_pipelines.database.scope import scope_key
from hery_pipelines.errors import OptionsError, UnknownImportError, UnknownResourceError
from hery_pipelines.ledger.entries import LedgerEntry, find_entry, recent_entries
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.options import ExportOptions
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Declaration, Export, Exportable, Importable, Resource, scope_of, source_of

RIGHTS = frozenset({"import", "export"})


class Deployment:
    """The declarations and the database that an admin serves."""

    def __init__(self, registry: Registry, engine: sa.Engine | None) -> None:
        self.registry, self._owns_engine = registry, engine is None
        self._engine = engine or configured_engine()
        self._ready, self._lock = False, threading.Lock()
        if self._owns_engine:
            weakref.finalize(self, self._engine.dispose)  # A mounted admin is never told to close.

    @property
    def engine(self) -> sa.Engine:
        """Returns the engine, and may block. It is prepared at first use, so an app starts with its database down."""
        with self._lock:
            if not self._ready:
                if self._owns_engine:
                    create_tables_if_embedded(self._engine, self.registry)
                ensure_ledger(self._engine)
                self._ready = True
        return self._engine

    def close(self) -> None:
        if self._owns_engine:
            self._engine.dispose()


@dataclass(frozen=True)
class Principal:
    """The user who sent a request. Its methods return only what that user may see."""

    deployment: Deployment
    name: str | None
    scope: Mapping[str, Any] | None
    """The column values that limit the user's rows. With None, the user sees everything and chooses each scope."""
    rights: Collection[str] = RIGHTS
    can_sign_out: bool = False

    @property
    def engine(self) -> sa.Engine:
        return self.deployment.engine

    @property
    def owner(self) -> str:
        """Returns the text that marks this user's unconfirmed uploads."""
        return json.dumps([self.name, None if self.scope is None else dict(self.scope)], sort_keys=True, default=str)

    def can_see(self, declaration: Declaration) -> bool:
        """Whether the user may see it. With a scope, only what that scope limits: the rest may hold anybody's rows."""
        if self.scope is None:
            return True
        source = source_of(declaration)
        if not scope_of(source):
            return False
        try:
            user_key = self.scope_key_for(cast("Declaration", source))
        except OptionsError:  # The user's scope lacks one of the resource's scope columns.
            return False
        if isinstance(declaration, Export):
            return user_key == scope_key(source, (declaration.options or ExportOptions()).scope, self.engine)
        return True

    def scope_for(self, declaration: Declaration, requested: Mapping[str, Any] | None = None) -> dict[str, Any] | None:
        """Returns the scope for an import or export. Only a user without a scope may request one."""
        if self.scope is None:
            return dict(requested) if requested else None
        if requested:
            raise HTTPException(403, "Your scope comes from your sign-in, and cannot be chosen. Leave scope out.")
        return {name: self.scope.get(name) for name in scope_of(declaration)} or None

    def scope_to_choose(self, declaration: Declaration | None) -> tuple[str, ...]:
        """Returns the scope columns for which the user must give a value."""
        return scope_of(declaration) if self.scope is None else ()

    def scope_key_for(self, declaration: Declaration) -> str | None:
        return None if self.scope is None else scope_key(declaration, self.scope_for(declaration), self.engine)

    def find_importable(self, name: str) -> Resource | Importable | None:
        declaration = self.deployment.registry.imports.get(name) if "import" in self.rights else None
        return declaration if declaration is not None and self.can_see(declaration) else None

    def find_exportable(self, name: str) -> Resource | Exportable | Export | None:
        declaration = self.deployment.registry.exports.get(name) if "export" in self.rights else None
        return declaration if declaration is not None and self.can_see(declaration) else None

    # What the user may not see gets the same error as what does not exist. The registry's error would list every name.

    def importable(self, name: str) -> Resource | Importable:
        if (declaration := self.find_importable(name)) is None:
            raise UnknownResourceError(f'There is nothing named "{name}" to import.')
        return declaration

    def exportable(self, name: str) -> Resource | Exportable | Export:
        if (declaration := self.find_exportable(name)) is None:
            raise UnknownResourceError(f'There is nothing named "{name}" to export.')
        return declaration

    def entry(self, import_id: str) -> LedgerEntry:
        entry = find_entry(self.engine, import_id)
        if entry is None or not self._can_access(entry):
            raise UnknownImportError("There is no such import. Check its address.")
        return entry

    def _can_access(self, entry: LedgerEntry) -> bool:
        declaration = self.find_importable(entry.resource)
        if declaration is None or (entry.preview and entry.request.requested_by != self.name):
            return False
        return self.scope is None or entry.scope_key == self.scope_key_for(declaration)

    def recent(self, declaration: Resource | Importable, limit: int, skip: int = 0) -> list[LedgerEntry]:
        return recent_entries(self.engine, declaration.name, limit, self.scope_key_for(declaration), skip)

    def staged(self, upload_id: str) -> StagedFile:
        staged = StagedFile.load(upload_id)
        if staged.owner != self.owner:
            raise UnknownUploadError
        return staged
