"""Who is asking, and what they may reach. Every route gets its declarations, imports and uploads from here."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from starlette.exceptions import HTTPException

from hery_pipelines.admin.deployment import Deployment
from hery_pipelines.admin.pending_uploads import StagedFile, UnknownUploadError
from hery_pipelines.database.scope import scope_key
from hery_pipelines.errors import OptionsError, UnknownImportError, UnknownResourceError
from hery_pipelines.ledger.entries import LedgerEntry, find_entry, recent_entries
from hery_pipelines.options import ExportOptions
from hery_pipelines.resource import Declaration, Export, Exportable, Importable, Resource, scope_of


@dataclass(frozen=True)
class Principal:
    deployment: Deployment
    name: str | None
    scope: Mapping[str, Any] | None
    """None for somebody who sees everything, and chooses the scope of each import and export."""

    @property
    def engine(self) -> sa.Engine:
        return self.deployment.engine

    @property
    def owner(self) -> str:
        """What their unconfirmed uploads are marked with."""
        return json.dumps([self.name, None if self.scope is None else dict(self.scope)], sort_keys=True, default=str)

    def sees(self, declaration: Declaration) -> bool:
        """With a scope, only what that scope confines: any other table or report may hold everybody's rows."""
        if self.scope is None:
            return True
        source = declaration.source if isinstance(declaration, Export) else declaration
        if not isinstance(source, Resource) or not source.scope:
            return False
        try:
            own = self.key_for(source)
        except OptionsError:  # Theirs lacks one of its columns.
            return False
        if isinstance(declaration, Export):
            return own == scope_key(source, (declaration.options or ExportOptions()).scope, self.engine)
        return True

    def scope_for(self, declaration: Declaration, asked: Mapping[str, Any] | None = None) -> dict[str, Any] | None:
        if self.scope is None:
            return dict(asked) if asked else None
        if asked:
            raise HTTPException(403, "Your scope comes from your sign-in, and cannot be chosen. Leave scope out.")
        return {name: self.scope.get(name) for name in declaration.scope} if isinstance(declaration, Resource) else None

    def scope_to_choose(self, declaration: Declaration | None) -> tuple[str, ...]:
        return scope_of(declaration) if self.scope is None else ()

    def key_for(self, declaration: Declaration) -> str | None:
        return None if self.scope is None else scope_key(declaration, self.scope_for(declaration), self.engine)

    def imports(self) -> dict[str, Resource | Importable]:
        return {name: each for name, each in self.deployment.registry.imports.items() if self.sees(each)}

    def exports(self) -> dict[str, Resource | Exportable | Export]:
        return {name: each for name, each in self.deployment.registry.exports.items() if self.sees(each)}

    # What is another's gets the same answer as what does not exist, and the registry's own would list every name.

    def importable(self, name: str) -> Resource | Importable:
        if (declaration := self.deployment.registry.imports.get(name)) is None or not self.sees(declaration):
            raise UnknownResourceError(f'There is nothing named "{name}" to import.')
        return declaration

    def exportable(self, name: str) -> Resource | Exportable | Export:
        if (declaration := self.deployment.registry.exports.get(name)) is None or not self.sees(declaration):
            raise UnknownResourceError(f'There is nothing named "{name}" to export.')
        return declaration

    def entry(self, import_id: str) -> LedgerEntry:
        entry = find_entry(self.engine, import_id)
        if entry is None or not self._reaches(entry):
            raise UnknownImportError("There is no such import. Check its address.")
        return entry

    def _reaches(self, entry: LedgerEntry) -> bool:
        declaration = self.deployment.registry.imports.get(entry.resource)
        if declaration is None or not self.sees(declaration):
            return False
        if entry.preview and entry.request.requested_by != self.name:
            return False
        return self.scope is None or entry.scope_key == self.key_for(declaration)

    def recent(self, declaration: Resource | Importable, limit: int, skip: int = 0) -> list[LedgerEntry]:
        return recent_entries(self.engine, declaration.name, limit, self.key_for(declaration), skip)

    def staged(self, upload_id: str) -> StagedFile:
        staged = StagedFile.load(upload_id)
        if staged.owner != self.owner:
            raise UnknownUploadError
        return staged
